# A subnet router that is also an exit node.
apiVersion: tailscale.com/v1alpha1
kind: Connector
metadata:
  name: office
spec:
  proxyClass: prod
  exitNode: true
  subnetRouter:
    advertiseRoutes: [10.40.0.0/14]
