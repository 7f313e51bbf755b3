"""These modules find a host's GPUs and read them, through NVML or as virtual ones. Nothing here changes a device."""
