"""Defines the routes that only agents call. A node's token reaches its own replicas alone."""
