# The other direction: Pods reach a tailnet device as `ledger.shop`.
apiVersion: v1
kind: Service
metadata:
  name: ledger
  namespace: shop
  annotations:
    tailscale.com/tailnet-fqdn: ledger.otter-owl.ts.net
spec:
  type: ExternalName
  externalName: unset # The operator points this at the proxy.
