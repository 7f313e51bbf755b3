"""Checks edits to the budget tree against the editor's rights, and stores them.

An edit may begin or end at a set time.
"""
