"""Holds what every page is made with: its request context, forms, templates and caches. No page is defined here."""
