"""The commands that run a site and look after its nodes and people. Signing in is here too."""
