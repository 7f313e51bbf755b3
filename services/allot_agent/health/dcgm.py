"""Finds the diagnostics of NVIDIA's Data Center GPU Manager (DCGM), which verify a node if the operator has set no
burn-in.
"""

import logging
import shutil
import subprocess

from allot_agent.replicas.launch_record import Host

_log = logging.getLogger(__name__)


def diagnostics(host: Host, seconds: float) -> list[str]:
    """Returns the command.

    It is empty where DCGM is not installed or not running, and under MIG, which it cannot test.
    """
    if host.virtual or not host.gpus or any(gpu.instance for gpu in host.gpus) or not (dcgmi := shutil.which("dcgmi")):
        return []
    try:
        subprocess.run([dcgmi, "discovery", "-l"], capture_output=True, timeout=seconds, check=True)
    except subprocess.SubprocessError:
        _log.warning("DCGM does not answer, so its diagnostics are left out. Start the service nvidia-dcgm.")
        return []
    return [dcgmi, "diag", "-r", "2"]
