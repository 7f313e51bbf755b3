"""Which nodes a job gets. Filters rule nodes out, and scorers order the rest."""
