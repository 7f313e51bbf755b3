"""`python -m allot_docs FOLDER` builds the site into that folder, or with `-` writes it out as a zip file."""

import argparse
import logging
import shutil
import sys
import tempfile
from pathlib import Path

from mkdocs.exceptions import MkDocsException

from allot_docs.build import build_site


def main() -> None:
    parser = argparse.ArgumentParser("python -m allot_docs", description="Build Allot's documentation as a site.")
    parser.add_argument("folder", type=Path, help="An empty folder, one with an earlier build, or - for a zip file.")
    parser.add_argument("--strict", action="store_true", help="Fail on a warning, such as a broken link or anchor.")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    try:
        if arguments.folder == Path("-"):
            sys.stdout.buffer.write(_zipped_site(strict=arguments.strict))
        else:
            build_site(arguments.folder, strict=arguments.strict)
    except MkDocsException as error:
        sys.exit(error.message.strip())


def _zipped_site(*, strict: bool) -> bytes:
    with tempfile.TemporaryDirectory(prefix="allot-guide-") as folder:
        build_site(site := Path(folder, "site"), strict=strict)
        return Path(shutil.make_archive(str(site), "zip", site)).read_bytes()


if __name__ == "__main__":
    main()
