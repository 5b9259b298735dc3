"""k8s-proxy-config: decides how replicas are configured and reached."""
