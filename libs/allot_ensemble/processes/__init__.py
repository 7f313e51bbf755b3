"""The I/O around the tree: sockets, the processes of a node, and the programs that tasks run."""
