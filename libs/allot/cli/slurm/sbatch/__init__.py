"""The command `sbatch`, which reads a batch script and its directives, and submits it."""
