"""Defines the routes about the site itself. They cover nodes, users, budgets and settings."""
