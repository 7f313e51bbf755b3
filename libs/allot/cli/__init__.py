"""The `allot` command, which reaches a site only through `allot.Client`.

`commands.py` lists the commands, and a command's module is imported only when it is named. Such a module imports
nothing slow at its top, so that help and completion are quick too.
"""
