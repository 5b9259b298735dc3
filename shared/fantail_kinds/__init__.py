"""Every resource that Fantail knows, each declared once under `resources`. Nothing here does I/O."""

GROUP = "tailscale.com"
VERSION = "v1alpha1"
