"""Where jobs' logs, checkpoints and outputs lie. Each attempt writes to the store of its region."""
