"""The other bodies of the API: nodes, people, budgets and usage.

Inputs are checked strictly, and answers may gain fields.
"""
