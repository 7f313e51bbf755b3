"""How people get in, and how they are shut out. It covers OpenID Connect, sessions and lists of people."""
