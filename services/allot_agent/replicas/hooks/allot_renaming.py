"""Makes `os.rename` and `os.replace` work across the edge of the job's overlay, as they do in the real project.

The kernel refuses that, and renaming a folder of the lower layer, as a move between file systems.
"""

import errno
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_OVERLAY = os.path.realpath(os.environ["ALLOT_OVERLAY"]) + os.sep


class _Rename:
    """Wraps a renaming function. It is a class, since the pathlib of Python 3.9 would bind a function as a method."""

    def __init__(self, rename: "Callable[..., None]") -> None:
        self.__wrapped__, self.__name__ = rename, rename.__name__

    def __call__(self, src: str, dst: str, **folders: "int | None") -> None:
        try:
            self.__wrapped__(src, dst, **folders)
        except OSError as error:
            paths = [_real(src, folders.get("src_dir_fd")), _real(dst, folders.get("dst_dir_fd"))]
            if error.errno != errno.EXDEV or not any(path.startswith(_OVERLAY) for path in paths):
                raise
            if _is_being_written(paths[0]):
                cause = "It is open for writing, and a move in or out of linked data is a copy. Close it first"
                raise OSError(errno.EXDEV, cause, src) from None
            self._move(*paths)

    def _move(self, source: str, target: str) -> None:
        """Moves by copying. The target appears whole, and the source is removed only then."""
        import shutil
        import tempfile

        is_folder = os.path.isdir(source) and not os.path.islink(source)
        with tempfile.TemporaryDirectory(dir=os.path.dirname(target)) as beside:
            copy = os.path.join(beside, "copy")
            if is_folder:
                shutil.copytree(source, copy, symlinks=True)
            else:
                shutil.copy2(source, copy, follow_symlinks=False)
            self.__wrapped__(copy, target)
        shutil.rmtree(source) if is_folder else os.unlink(source)


def _is_being_written(source: str) -> bool:
    """Tells whether a process that we may look into has it open for writing.

    Its next write would go to a file that is gone.
    """
    import contextlib
    import glob
    import stat

    for descriptor in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if (os.readlink(descriptor) + os.sep).startswith(source + os.sep) and os.lstat(
                descriptor
            ).st_mode & stat.S_IWUSR:
                return True
    return False


def _real(path: str, folder: "int | None") -> str:
    """Resolves the links in a path, but not in its last part, which is what a rename moves."""
    start = "" if folder is None else f"/proc/self/fd/{folder}"
    above, name = os.path.split(os.path.join(start, os.fsdecode(path)).rstrip(os.sep))
    return os.path.join(os.path.realpath(above), name)


os.rename, os.replace = _Rename(os.rename), _Rename(os.replace)  # type: ignore[assignment]
