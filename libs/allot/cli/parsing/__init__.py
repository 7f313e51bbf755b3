"""Commands are declared as functions with annotated parameters. Click parses them, and writes their help.

Completion reads the same declarations without Click, since a shell asks for it at every press of Tab.
"""
