"""Imports a Slurm cluster's history as a scenario. Jobs come from `sacct`, and budgets from `sacctmgr dump`."""
