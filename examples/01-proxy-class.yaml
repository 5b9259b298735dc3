# A ProxyClass shapes the proxies of every object that names it.
apiVersion: tailscale.com/v1alpha1
kind: ProxyClass
metadata:
  name: prod
spec:
  statefulSet:
    annotations:
      platform-component: infra
    pod:
      labels:
        team: eng
      nodeSelector:
        kubernetes.io/os: linux
      imagePullSecrets:
        - name: registry-login
