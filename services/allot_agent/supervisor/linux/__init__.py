"""What the supervisor asks of the kernel: processes, cgroups and accounts.

Like the supervisor, it uses the standard library alone.
"""
