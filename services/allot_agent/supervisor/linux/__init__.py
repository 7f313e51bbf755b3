"""These modules wrap what the supervisor asks of the kernel: processes, cgroups and accounts.

Like the supervisor, they use the standard library alone.
"""
