apiVersion: v2
name: fantail
description: A Tailscale operator for Kubernetes. It takes the official chart's values.
type: application
keywords: [tailscale, headscale, operator]
# deploy/render writes these two from shared/fantail/__init__.py.
version: 0.2.0
appVersion: "0.2.0"
