"""Faults at random under steady edits, with real processes. Run it with `python -m fantail_sandbox.chaos`."""
