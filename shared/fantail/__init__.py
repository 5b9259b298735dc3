"""The library that every Fantail service shares."""

__version__ = "0.1.0"
