"""Keeps `python -m fantail.api.crds` working."""
