# Fantail for development, on a local control plane with a simulated tailnet. See docs/development.md.
name: fantail

x-image: &image
  image: fantail-development
  pull_policy: never
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    target: development
    args: [GO_IMAGE, PYTHON_IMAGE]
  init: true

x-environment: &environment
  KUBECONFIG: /local/operator.kubeconfig
  OPERATOR_NAMESPACE: tailscale
  OPERATOR_SECRET: operator
  OPERATOR_LOGIN_SERVER: http://sandbox:8480
  OPERATOR_LOGGING: dev
  CLIENT_ID_FILE: /local/client_id
  CLIENT_SECRET_FILE: /local/client_secret
  PROXY_IMAGE: tailscale/tailscale:v1.102.3
  PROXY_FIREWALL_MODE: auto
  FANTAIL_NATS_URL: nats://nats:4222
  FANTAIL_HEALTH_PORT: "8080"
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
  OTEL_TRACES_EXPORTER: ${OTEL_TRACES_EXPORTER:-otlp}

x-service: &service
  <<: *image
  # Starts the command again whenever a Python file changes.
  entrypoint: [watchfiles, --filter, python, --sigint-timeout, "15"]
  volumes:
    - ../shared:/src/shared:ro
    - ../services:/src/services:ro
    - ../tools:/src/tools:ro
    - ./.local:/local:ro
  depends_on:
    nats: {condition: service_started}
    sandbox: {condition: service_healthy, restart: true} # Each start has new tokens.
  healthcheck:
    # Without spaces, at which Podman would split it.
    test: [CMD, python, -c, "__import__('urllib.request').request.urlopen('http://127.0.0.1:8080/readyz')"]
    interval: 5s
    start_period: 60s

services:
  watcher:
    <<: *service
    command: [fantail watcher, /src]
    environment:
      <<: *environment
      FANTAIL_NATS_PASSWORD: watcher-${NATS_SECRET:-development}

  reconciler:
    <<: *service
    command: [fantail reconciler, /src]
    environment:
      <<: *environment
      FANTAIL_NATS_PASSWORD: reconciler-${NATS_SECRET:-development}

  status:
    <<: *service
    command: [fantail status --serve, /src]
    environment:
      <<: *environment
      FANTAIL_NATS_PASSWORD: status-${NATS_SECRET:-development}

  k8s-proxy-config:
    <<: *service
    command: [fantail k8s-proxy-config, /src]
    environment:
      <<: *environment
      FANTAIL_NATS_PASSWORD: k8s-proxy-config-${NATS_SECRET:-development}

  nats:
    <<: *image
    command: [fantail, nats]
    environment:
      FANTAIL_NATS_URL: nats://0.0.0.0:4222
      FANTAIL_NATS_PASSWORD_WATCHER: watcher-${NATS_SECRET:-development}
      FANTAIL_NATS_PASSWORD_RECONCILER: reconciler-${NATS_SECRET:-development}
      FANTAIL_NATS_PASSWORD_STATUS: status-${NATS_SECRET:-development}
      FANTAIL_NATS_PASSWORD_K8S_PROXY_CONFIG: k8s-proxy-config-${NATS_SECRET:-development}

  sandbox:
    <<: *image
    command: [python, -m, fantail_sandbox.serve, --folder=/local, --bind=0.0.0.0, --advertise=sandbox]
    volumes:
      - ./.local:/local
    ports:
      - 127.0.0.1:6443:6443
    healthcheck:
      test: [CMD, test, -e, /local/ready]
      interval: 2s
      start_period: 120s

  jaeger:
    image: ${JAEGER_IMAGE:-jaegertracing/jaeger:2.10.0}
    ports:
      - 127.0.0.1:16686:16686
