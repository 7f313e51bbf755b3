"""The stored budget tree, and edits to it. An edit is kept as a patch, so that it can be undone or made later."""
