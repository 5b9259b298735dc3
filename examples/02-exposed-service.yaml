# A Service that the tailnet reaches as `till`, through a proxy of its own.
apiVersion: v1
kind: Service
metadata:
  name: till
  namespace: shop
  annotations:
    tailscale.com/hostname: till
    tailscale.com/proxy-class: prod
spec:
  type: LoadBalancer
  loadBalancerClass: tailscale
  allocateLoadBalancerNodePorts: false
  selector:
    app: till
  ports:
    - port: 80
