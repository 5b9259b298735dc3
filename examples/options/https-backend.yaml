# The proxy speaks HTTPS to port 8443, because the port says so.
apiVersion: v1
kind: Service
metadata:
  name: vault
  namespace: shop
spec:
  ports:
    - port: 8443
      appProtocol: https
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: vault
  namespace: shop
  annotations:
    fantail/app-protocol: "true"
spec:
  ingressClassName: tailscale
  tls:
    - hosts: [vault]
  defaultBackend:
    service:
      name: vault
      port:
        number: 8443
