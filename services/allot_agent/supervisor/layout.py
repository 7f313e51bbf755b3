"""Says where a job's files lie in its folder on a node.

checkpoint  what $ALLOT_CHECKPOINT_DIR names
work        where it runs and writes its outputs, or a link to there
work.root   stands for `/`: the copy of a snapshot lies at its origin's path below it, so that `../..` leads somewhere
"""

import contextlib
import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from allot_agent.supervisor.files import Record

ROOT = "work.root"

_OURS = re.compile(r"(checkpoint|work)(\.new|\.old|\.root|\.unsent-[0-9]+)?|\.lock|\.unsent-.*|\.allot.*")


def outputs_folder(launch: "Record") -> str:
    return "/".join([launch["job_dir"], *_way_to_outputs(launch)])


def workdir_of(launch: "Record") -> str:
    below = (launch["snapshot"] or {}).get("folder")
    return str(launch["workdir"] or outputs_folder(launch) + (f"/{below}" if below else ""))


def folders_above(launch: "Record") -> list[str]:
    """Lists the folders from the parent of the outputs folder up to the job's folder."""
    way = _way_to_outputs(launch)
    return ["/".join([launch["job_dir"], *way[:depth]]) for depth in reversed(range(len(way)))]


def has_files(launch: "Record") -> bool:
    """Tells whether the job may have a checkpoint or outputs to upload."""
    folders = [f"{launch['job_dir']}/checkpoint", *([] if launch["workdir"] else [outputs_folder(launch)])]
    return any(map(_entries, folders)) or any(names for _, names in made_above(launch))


def made_above(launch: "Record") -> list[tuple[str, list[str]]]:
    """Lists each folder above the outputs folder, the nearest first, with the names of what the job has made in it."""
    made, real = [], _origin(launch)
    way_up = zip(folders_above(launch), reversed(_way_to_outputs(launch)), strict=True)
    for folder, way_down in () if launch["workdir"] else way_up:
        real = os.path.dirname(real)
        names = [each.name for each in _entries(folder) if each.name != way_down and not _is_neighbour(each, real)]
        if folder == launch["job_dir"]:
            # That is also a container's home, where caches do not count.
            names = [name for name in names if not (is_reserved(name) or (launch["container"] and name[0] == "."))]
        made.append((folder, names))
    return made


def is_reserved(name: str) -> bool:
    """Tells whether Allot itself uses this name in a job's folder."""
    return bool(_OURS.fullmatch(name))


def _way_to_outputs(launch: "Record") -> list[str]:
    return [ROOT, *origin.split("/")] if (origin := _origin(launch).strip("/")) else ["work"]


def _origin(launch: "Record") -> str:
    return str(os.path.normpath((launch["snapshot"] or {}).get("origin") or "/"))


def _is_neighbour(entry: "os.DirEntry[str]", real_folder: str) -> bool:
    """Tells whether an entry is the link to what has the same name in the real folder."""
    with contextlib.suppress(OSError):
        return os.readlink(entry) == os.path.join(real_folder, entry.name)
    return False


def _entries(folder: str) -> "list[os.DirEntry[str]]":
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []
