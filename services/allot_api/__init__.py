"""The front door: identity, jobs, nodes and logs. Budgets and usage are passed on to the budget service."""
