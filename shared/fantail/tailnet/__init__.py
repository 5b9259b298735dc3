"""The control server's API: Tailscale's, and Headscale's two.

Nothing is imported here, so that planners can use `model` without loading an HTTP client.
"""
