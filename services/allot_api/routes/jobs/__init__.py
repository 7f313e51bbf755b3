"""The routes about jobs. They cover submissions, groups, logs, files and tunnels."""
