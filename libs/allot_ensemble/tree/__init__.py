"""The root, the managers and the workers are state machines here. They take messages and `now`, and return messages."""
