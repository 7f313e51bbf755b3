"""The commands that act on jobs and nodes: scontrol and scancel."""
