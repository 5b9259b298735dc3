"""The status service: writes every `/status` and every Event."""
