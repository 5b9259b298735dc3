# Two replicas that any number of Ingresses and exposed Services share.
apiVersion: tailscale.com/v1alpha1
kind: ProxyGroup
metadata:
  name: doors
spec:
  type: ingress
  replicas: 2
---
# It becomes the Tailscale Service `svc:checkout`. Its backend is in 04-ingress.yaml.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: checkout
  namespace: shop
  annotations:
    tailscale.com/proxy-group: doors
spec:
  ingressClassName: tailscale
  tls:
    - hosts: [checkout]
  defaultBackend:
    service:
      name: cart
      port:
        number: 80
