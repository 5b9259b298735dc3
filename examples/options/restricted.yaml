# An ingress group, an API server proxy and the nameserver whose Pods pass the `restricted` Pod Security level.
apiVersion: tailscale.com/v1alpha1
kind: ProxyClass
metadata:
  name: restricted
  annotations:
    fantail/restricted: "true"
spec: {}
---
apiVersion: tailscale.com/v1alpha1
kind: ProxyGroup
metadata:
  name: web
spec:
  type: ingress
  proxyClass: restricted
---
apiVersion: tailscale.com/v1alpha1
kind: ProxyGroup
metadata:
  name: api
spec:
  type: kube-apiserver
  proxyClass: restricted
  kubeAPIServer:
    mode: noauth
---
apiVersion: tailscale.com/v1alpha1
kind: DNSConfig
metadata:
  name: names
  annotations:
    tailscale.com/proxy-class: restricted
spec:
  nameserver: {}
