"""Words the notices about how an attempt begins, which its owner reads in its log and in `allot why`."""

from collections.abc import Sequence
from pathlib import Path

from allot_agent.errands.workspace.origin_view import is_protected
from allot_core.api.units import as_label, duration
from allot_protocol.wire.replicas import Inheritance

_NAMED = 6


def starting_over(attempt: int, left: Inheritance, outputs: Sequence[str], workdir: str | None) -> list[str]:
    """Warns that an attempt's checkpoint folder is empty. `outputs` are the files that earlier attempts wrote."""
    if attempt > 1 and left.ran_ms:
        lost = (
            f"Unless it resumes from files of its own, it starts over, and {duration(left.ran_ms)} of running is lost."
        )
        said = f"Attempt {attempt} has no checkpoint: $ALLOT_CHECKPOINT_DIR is empty. {lost}"
    elif left.predecessors:
        source = left.predecessors[0]
        said = f"Job {source.job_id} left no checkpoint: $ALLOT_CHECKPOINT_DIR is empty. {source.trouble or ''}".strip()
    else:
        return []
    if workdir:
        return [f"{said} It will meet whatever was written before in {as_label(workdir)}."]
    return [f"{said} It will meet the outputs from before: {named(outputs)}." if outputs else said]


def from_after_the_backup(aside: Path | None) -> list[str]:
    said = "The site was restored from a backup, and has no record of the attempt that last ran here."
    return [f"{said} Its files are not used, and are now in {aside}."] if aside else []


def unseen(paths: Sequence[str], origin: str | None, *, is_in_container: bool) -> list[str]:
    who = "A container does not see" if is_in_container else "This node does not see"
    return (
        [f"{who} these of {as_label(origin or 'the project')}, so the job has none: {named(paths)}."] if paths else []
    )


def linked(paths: Sequence[str], view: Path) -> list[str]:
    return [f"These are too large to copy, so {_effect(view)}: {named(paths)}."] if paths else []


def of_one_replica(paths: Sequence[str]) -> list[str]:
    return [f"These are too large to copy, so other replicas do not see what this one changes in them: {named(paths)}."]


def layers_lost(layers: Sequence[str]) -> list[str]:
    said = "What the last attempt changed in data that was too large to copy is missing. Its node kept that in"
    return [f"{said} {named(layers)}."] if layers else []


def of_another_job(paths: Sequence[str], view: Path) -> list[str]:
    return [f"These lack what job {view.parent.stem} has changed in them, and {_effect(view)}: {named(paths)}."]


def broken_links(copy: Path, paths: Sequence[str]) -> list[str]:
    links = ((path, (copy / path).readlink()) for path in paths if (copy / path).is_symlink())
    broken = [f"{path} -> {target}" for path, target in links if target.is_absolute() and not _exists(target)]
    return [f"This node does not see where these links lead: {named(broken)}."] if broken else []


def named(paths: Sequence[str]) -> str:
    first = ", ".join(as_label(path) for path in sorted(paths, key=lambda path: (path.count("/"), path))[:_NAMED])
    return first + (f" and {len(paths) - _NAMED:,} more" if paths[_NAMED:] else "")


def _effect(view: Path) -> str:
    return "they can only be read" if is_protected(view) else "a write to them changes your own"


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return False
