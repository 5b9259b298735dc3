"""The one applier, and the run that wraps it: observe, plan, apply, report."""
