"""Writes output folders that appear whole or not at all, and that never replace anything unasked."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from allot_protocol.files.text_files import FileError

_DRAFT = ".unfinished-"


@contextmanager
def new_folder(folder: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yields a temporary folder to fill, which becomes `folder` at the end.

    `overwrite` replaces files of the same names, and leaves others.
    """
    try:
        if not overwrite and folder.exists() and any(not path.name.startswith(_DRAFT) for path in folder.iterdir()):
            raise FileError(f"{folder} is not empty. Name another folder with --out, or add --overwrite.")
        folder.absolute().parent.mkdir(parents=True, exist_ok=True)
        beside = folder if folder.is_dir() else folder.absolute().parent
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=beside) as temporary:
            (draft := Path(temporary, "draft")).mkdir()
            yield draft
            if not folder.exists():
                draft.rename(folder)
                return
            # The old files all go first, so that an interruption cannot leave a mixture.
            written = sorted(draft.iterdir())
            for old in (folder / path.name for path in reversed(written)):
                shutil.rmtree(old) if old.is_dir() else old.unlink(missing_ok=True)
            for path in written:
                path.rename(folder / path.name)
    except OSError as error:
        raise FileError(f"Cannot write in {folder}: {error.strerror}. Name another folder with --out.") from None
