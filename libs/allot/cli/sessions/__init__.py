"""The commands that reach into a running job. They give a shell, a forwarded port or SSH."""
