"""The reconciler: observes, plans and applies. `controllers.py` lists what it runs."""
