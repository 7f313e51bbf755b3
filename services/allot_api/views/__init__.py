"""Stored records as people see them. Each joins what was asked for with what the scheduler has made of it."""
