"""A runtime is a way to run a replica's command: as a plain process, or in a container.

To add one, subclass `base.Runtime` in a new file and give it a line in `registry.RUNTIMES`.
"""
