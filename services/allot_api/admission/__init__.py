"""Takes a new job from its spec to its row.

The job is checked against the site, and stored with others in one commit.
"""
