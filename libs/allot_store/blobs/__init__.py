"""Where logs, snapshots, checkpoints and outputs are kept. A store is a folder or a bucket."""
