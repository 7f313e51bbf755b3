"""Other packages import only the modules in this folder, and `allot_ensemble.errors`.

There are several, so that a command does not wait for imports that it has no use for.
"""
