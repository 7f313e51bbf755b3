"""What happens to the state when people and nodes report something. Each function takes one event."""
