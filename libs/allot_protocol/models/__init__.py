"""Defines the API's bodies for everything but jobs: nodes, users, budgets and usage.

Inputs are checked strictly, and answers may gain fields.
"""
