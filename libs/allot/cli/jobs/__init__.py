"""The commands with which researchers submit jobs and follow them. Sweeps and secrets are here too."""
