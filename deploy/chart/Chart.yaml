apiVersion: v2
name: fantail
description: A Tailscale operator for Kubernetes. It takes the official chart's values.
type: application
version: 0.2.0
appVersion: "0.2.0"
