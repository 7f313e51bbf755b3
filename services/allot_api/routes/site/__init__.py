"""The routes about the site itself. They cover nodes, people, budgets and settings."""
