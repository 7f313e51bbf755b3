"""Builds the answers from which squeue, sacct, sinfo, sshare and sacctmgr print their reports."""
