"""This is the agent's side of its contact with the site's services.

It has the client of the API, and the state machine that follows the scheduler's orders.
"""
