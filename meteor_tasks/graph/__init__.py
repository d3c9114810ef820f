"""The graph that collected records make, for `meteor graph`."""
