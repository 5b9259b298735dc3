# HTTPS on the tailnet, in front of an ordinary Service.
apiVersion: v1
kind: Service
metadata:
  name: cart
  namespace: shop
spec:
  selector:
    app: cart
  ports:
    - port: 80
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: front
  namespace: shop
spec:
  ingressClassName: tailscale
  tls:
    - hosts: [front] # The first label of its tailnet name.
  defaultBackend:
    service:
      name: cart
      port:
        number: 80
