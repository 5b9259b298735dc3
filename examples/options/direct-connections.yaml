# Peers on the Nodes' own network reach this Connector directly, with no public address.
apiVersion: tailscale.com/v1alpha1
kind: ProxyClass
metadata:
  name: lan
  annotations:
    fantail/endpoint-source: internal-ip
spec:
  staticEndpoints:
    nodePort:
      ports:
        - port: 30100
          endPort: 30110
---
apiVersion: tailscale.com/v1alpha1
kind: Connector
metadata:
  name: lan
spec:
  proxyClass: lan
  subnetRouter:
    advertiseRoutes: [10.40.0.0/16]
