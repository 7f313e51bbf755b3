"""Installs a program from conda-forge into the user's cache, once."""

import asyncio
import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs

from allot_launcher.options import LaunchError


def installed(package: str, cache: Path | None = None) -> Path | None:
    """Returns the folder with a package's programs, if it has been installed."""
    prefix = _prefix(package, cache)
    return prefix / "bin" if (prefix / ".complete").exists() else None


def install(package: str, cache: Path | None = None) -> Path:
    prefix = _prefix(package, cache)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed(package, cache):
            shutil.rmtree(prefix, ignore_errors=True)
            # In a process of its own, so that the caller does not keep the solver's memory.
            command = [sys.executable, "-P", "-m", __name__, package, str(prefix)]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if not installed(package, cache):
                cause = [line for line in result.stderr.splitlines() if "Error" in line][-1:] or ["it failed"]
                raise LaunchError(f"Could not install {package} from conda-forge ({cause[0].strip()[:200]}).")
    return prefix / "bin"


def _prefix(package: str, cache: Path | None) -> Path:
    return (cache or platformdirs.user_cache_path("allot")) / package


async def _solve_and_install(package: str, prefix: Path) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
    (prefix / ".complete").touch()


if __name__ == "__main__":
    asyncio.run(_solve_and_install(sys.argv[1], Path(sys.argv[2])))
