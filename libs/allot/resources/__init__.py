"""The parts of the client for managers and operators, such as `client.nodes` and `client.budgets`.

Each module has the asynchronous class and its blocking counterpart, and is imported when that part is first used.
"""
