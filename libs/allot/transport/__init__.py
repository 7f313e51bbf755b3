"""How the client finds a site, trusts it and talks to it. None of this is public."""
