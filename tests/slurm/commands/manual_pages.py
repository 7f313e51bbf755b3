"""Lists the options in the installed manual pages of Slurm's commands.

To renew the record: python -m tests.slurm.commands.manual_pages > tests/slurm/commands/options.txt
"""

import gzip
import re
from pathlib import Path

from allot.cli.slurm.programs import PROGRAMS


def options_of(command):
    """Yields each spelling of each option, with = after a long one that takes a value."""
    page = gzip.decompress(Path(f"/usr/share/man/man1/{command}.1.gz").read_bytes()).decode()
    page = re.sub(r"\\f[BIRP]|\\(?=-)", "", page)
    section = re.search(r'^\.SH "?OPTIONS(.*?)^\.SH', page, re.DOTALL | re.MULTILINE)[1]
    for heading in re.findall(r"^\.TP.*\n(-.*)", section, re.MULTILINE):
        yield from (flag + equals for flag, equals in re.findall(r"(?:^|, +)(--[\w-]+|-\w)\[?(=?)", heading))


if __name__ == "__main__":
    for name in PROGRAMS:
        print(name, *dict.fromkeys(options_of(name)))
