"""How the client finds a site, trusts it and exchanges HTTP with it. Nothing in this folder is public."""
