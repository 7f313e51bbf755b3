"""These modules run an ensemble on real nodes.

They do the I/O around the tree: its sockets, the processes of each node, and the programs that tasks run.
"""
