"""Checking this node, and carrying out the steps of its repair. The scheduler decides what follows from either."""
