"""What an edit would do. The last week is replayed in the simulator, with the edit and without."""
