# The other examples' Services and Ingresses live here.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
