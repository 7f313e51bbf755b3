"""Builds the documentation into a searchable site with MkDocs, with a reference that is generated from the code.

`make docs` runs it, and so does the API when the first reader asks for /guide.
"""
