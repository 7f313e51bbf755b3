"""What the commands that report share: how they choose jobs, and how they write values and tables."""
