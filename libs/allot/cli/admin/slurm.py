"""The command `allot slurm link`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from allot.cli.common.options import tell
from allot.cli.parsing.declarations import Argument, CommandGroup

app = CommandGroup("Use Slurm's commands, such as sbatch and squeue, with this site.")


@app.command()
def link(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder on PATH, such as ~/.local/bin.")],
) -> None:
    """Put sbatch, srun, salloc, squeue, scancel, sacct, sinfo, scontrol, sshare and sacctmgr in a folder.

    They run with this installation of Allot, whether or not its environment is active. It is safe to repeat, and it
    replaces no file that it did not make.
    """
    from allot.cli.slurm.links import found_instead, make_links
    from allot.cli.slurm.programs import PROGRAMS

    folder = folder.expanduser().absolute()
    make_links(folder)
    print(f"{folder} has {', '.join(PROGRAMS)}.")
    remedy = f'export PATH={shlex.quote(str(folder))}:"$PATH"'
    if others := found_instead(os.environ.get("PATH", os.defpath)):
        tell(f"Your shell would run {others[0]}, which is not Allot's. Put the folder first: {remedy}")
    elif folder.resolve() not in {Path(each).resolve() for each in os.get_exec_path()}:
        tell(f"The folder is not on your PATH. Add it: {remedy}")
