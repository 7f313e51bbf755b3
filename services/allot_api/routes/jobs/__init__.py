"""Defines the routes about jobs. They cover submissions, groups, bookings, logs, files and tunnels."""
