"""The commands that only read: squeue, sacct, sinfo, sshare and sacctmgr."""
