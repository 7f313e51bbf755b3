"""Finds a host's GPUs and reads them, through NVML or as virtual ones. Nothing here changes a device."""
