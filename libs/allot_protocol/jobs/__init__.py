"""Defines the request bodies that are about jobs, and a job's stored form. `specs` has a job as it is submitted."""
