"""Checks and carries out the edits and requests for time that people send. An approval is an ordinary edit."""
