# Pods are replaced without dropping requests, and a change of this class reaches two proxies at a time.
apiVersion: tailscale.com/v1alpha1
kind: ProxyClass
metadata:
  name: careful
  annotations:
    fantail/safe-rollouts: "true"
    fantail/rollout-batch: "2"
spec: {}
---
apiVersion: tailscale.com/v1alpha1
kind: ProxyGroup
metadata:
  name: careful
spec:
  type: egress
  proxyClass: careful
