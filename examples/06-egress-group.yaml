# Static endpoints give each replica a NodePort, so that peers connect directly instead of through a relay.
apiVersion: tailscale.com/v1alpha1
kind: ProxyClass
metadata:
  name: direct
spec:
  staticEndpoints:
    nodePort:
      ports:
        - port: 30010
          endPort: 30020
      selector: # The Nodes whose external addresses are advertised.
        zone: a
---
# Two replicas that any number of egress Services share.
apiVersion: tailscale.com/v1alpha1
kind: ProxyGroup
metadata:
  name: exits
spec:
  type: egress
  replicas: 2
  proxyClass: direct
---
apiVersion: v1
kind: Service
metadata:
  name: printer
  namespace: shop
  annotations:
    tailscale.com/proxy-group: exits
    tailscale.com/tailnet-ip: 100.64.0.9
spec:
  type: ExternalName
  externalName: unset
  ports: # On a group, only the listed ports are forwarded.
    - port: 631
