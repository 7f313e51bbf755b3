"""Writes the pages of the reference as Markdown, from the declarations that the running code uses.

To change what a page says, edit the docstring or the help text of the thing that it describes.
"""
