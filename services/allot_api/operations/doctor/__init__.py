"""Checks the whole site for `allot doctor`. Each finding that is not good comes with its remedy."""
