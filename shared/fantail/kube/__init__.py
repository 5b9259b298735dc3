"""The Kubernetes client, and the pure arithmetic of patches."""
