"""Signs users in and shuts them out. It covers OpenID Connect, browsers' sessions, and adding and disabling users."""
