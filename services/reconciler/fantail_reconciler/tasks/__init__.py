"""Controllers for keys that stand for no single object. They observe and plan as kinds do."""
