"""Other packages import the simulator only through these modules.

They are split by the libraries that they load, so that a command pays only for what it uses.
"""
