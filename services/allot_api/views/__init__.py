"""Builds the API's answers from stored records.

Each joins what was asked for with what the scheduler has made of it.
"""
