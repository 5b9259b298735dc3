"""The reconciler: observes, plans and applies. Each kind has a folder under `kinds`."""
