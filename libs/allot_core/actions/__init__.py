"""The steps of a scheduling pass. `schedule` runs them in order."""
