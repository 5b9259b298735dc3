"""The `fantail` command."""
