"""Predicts what an edit of the budgets would do. The last week is replayed in the simulator, with and without it."""
