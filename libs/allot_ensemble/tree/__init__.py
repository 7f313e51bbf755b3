"""The root, the managers and the workers, as state machines: messages and `now` in, messages out."""
