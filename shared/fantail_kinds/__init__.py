"""The tailscale.com/v1alpha1 API: one module per kind, and the CRDs generated from them."""

GROUP = "tailscale.com"
VERSION = "v1alpha1"
