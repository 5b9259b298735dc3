# Points compose.yaml at your own cluster and tailnet. See docs/development.md.

x-guard: ${NATS_SECRET:?set it to a random word, since whoever reaches NATS can then create Pods in your cluster}

x-service: &service
  depends_on: !override
    nats: {condition: service_started}
  environment:
    KUBECONFIG: /local/kubeconfig
    OPERATOR_NAMESPACE: ${OPERATOR_NAMESPACE:-tailscale}
    OPERATOR_LOGIN_SERVER: ${OPERATOR_LOGIN_SERVER:-}
    OPERATOR_INITIAL_TAGS: ${OPERATOR_INITIAL_TAGS:-}
    PROXY_TAGS: ${PROXY_TAGS:-}
  volumes:
    - ${CREDENTIALS:?set it to a folder that holds kubeconfig, client_id and client_secret}:/local:ro

services:
  watcher: *service
  reconciler: *service
  status: *service
  k8s-proxy-config: *service
  sandbox: !reset null
