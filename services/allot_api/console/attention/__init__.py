"""Finds everything on a site that needs an admin. Each thing comes with the action that deals with it."""
