"""Holds one module for each page. Its `show` renders the page, and its actions handle the page's forms."""
