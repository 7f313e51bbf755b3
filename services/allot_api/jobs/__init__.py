"""Implements what can be done to a job once it is stored. The routes and the console both call these functions."""
