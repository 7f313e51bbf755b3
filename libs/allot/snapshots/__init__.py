"""Takes a snapshot of a project's files, so that a job can run in a copy of them. Git decides what is left out."""
