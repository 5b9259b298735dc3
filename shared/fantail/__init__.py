"""The engine that every Fantail service shares. It knows no kind: those are in `fantail_kinds`."""

__version__ = "0.2.0"
