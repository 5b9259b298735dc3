# With the externalName that `fantail plan -f` prints, the operator never has to patch this spec.
apiVersion: v1
kind: Service
metadata:
  name: warehouse
  namespace: shop
  annotations:
    tailscale.com/tailnet-ip: 100.64.0.12
spec:
  type: ExternalName
  externalName: ts-warehouse-vwspr.tailscale.svc.cluster.local
