"""The commands that run many small tasks in one job. The same code leads them on this machine and in a replica."""
