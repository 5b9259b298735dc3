"""What the members of a ProxyGroup and the group itself both need to know."""
