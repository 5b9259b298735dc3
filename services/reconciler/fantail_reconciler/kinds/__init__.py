"""A folder for each kind that users write, with its `observe` and its `plan`."""
