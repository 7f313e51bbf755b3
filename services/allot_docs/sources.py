"""Finds the pages and the other files of the repository, both in a checkout and in an installed wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_COPIES = _PACKAGE / "repository"
"""pyproject.toml has the wheel carry the docs, and the files that they link to, in this folder."""


def source_file(path: str) -> Path:
    """Returns where to read the file that has this path from the repository's root."""
    if not _COPIES.exists():
        return _PACKAGE.parents[1] / path
    top, _, rest = path.partition("/")
    return _PACKAGE.parent / rest if top in ("libs", "services") else _COPIES / path
