"""The commands of the simulator. They need the server extra, and no site."""
