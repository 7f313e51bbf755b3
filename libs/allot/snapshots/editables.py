"""Finds the packages of a project that are installed with `pip install -e`, without starting another Python."""

import ast
import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

_MAPPING = re.compile(r"^MAPPING\b[^=]*= *(\{.*\})$", re.MULTILINE)


def editable_installs(top: Path, program: str, path: str, ignored: Iterable[str]) -> tuple[list[str], dict[str, str]]:
    """Return the project's folders that are on Python's path, and the modules that setuptools finds there by name.

    It looks in the environments that a job with this program and this PATH may use, the project's own among them.
    """
    programs = filter(None, (shutil.which(name, path=path) for name in (program, "python", "python3")))
    prefixes = [Path(each).absolute().parent.parent for each in programs]
    prefixes += [top / each for each in sorted(ignored) if os.path.lexists(top / each / "pyvenv.cfg")]
    if not any(os.path.lexists(prefix / "pyvenv.cfg") for prefix in prefixes):
        prefixes.append(Path.home() / ".local")
    folders: dict[str, None] = {}
    modules: dict[str, str] = {}
    for packages in (each for prefix in dict.fromkeys(prefixes) for each in prefix.glob("lib/python*/*-packages")):
        with contextlib.suppress(OSError):
            folders |= dict.fromkeys(_inside(top, _folders_on_the_path(packages)))
            for name, place in _modules_by_name(packages):
                for inside in _inside(top, [place]):
                    modules.setdefault(name, inside)
    return list(folders), modules


def _folders_on_the_path(packages: Path) -> Iterator[Path]:
    for file in sorted(packages.glob("*.pth")):
        lines = map(os.fsdecode, file.read_bytes().splitlines())
        yield from (packages / line.rstrip() for line in lines if line.startswith("/"))


def _modules_by_name(packages: Path) -> Iterator[tuple[str, Path]]:
    for finder in sorted(packages.glob("__editable___*_finder.py")):
        if found := _MAPPING.search(os.fsdecode(finder.read_bytes())):
            for name, place in ast.literal_eval(found[1]).items():
                yield name, Path(place if Path(place).exists() else f"{place}.py")


def _inside(top: Path, places: Iterable[Path]) -> Iterator[str]:
    for place in map(Path.resolve, places):
        if place.is_relative_to(top) and place.exists() and "site-packages" not in place.parts:
            yield str(place.relative_to(top))
