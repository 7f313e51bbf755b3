"""A new job's way from its spec to its row. It is checked against the site, and stored with others in one commit."""
