"""These modules check the node's health, and carry out the steps of its repair. The scheduler decides what follows."""
