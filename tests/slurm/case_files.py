"""Reads and writes the files of differential cases in `cases/`.

A case is a line `=== TITLE [MARKS]` and then shell commands. The recorder writes Slurm's answer under `--- Slurm`.
Where Allot differs on purpose, `--- Allot: REASON` is followed by the lines of a diff.
"""

import dataclasses
import re
from pathlib import Path

FILES = sorted(Path(__file__).with_name("cases").glob("*.cases"))
_HEADING = re.compile(r"(.*?)(?: \[((?:alone|slow)(?:, (?:alone|slow))?)\])?")


@dataclasses.dataclass(eq=False)
class Case:
    path: Path
    title: str
    marks: list[str]
    commands: str
    recorded: list[str]
    differences: list[tuple[str, list[str]]]

    @property
    def name(self):
        return f"{self.path.stem}-{re.sub(r'[^A-Za-z0-9]+', '_', self.title).strip('_')}"

    def expected_of_allot(self):
        lines = list(self.recorded)
        for reason, diff in self.differences:
            old, new = ([line[1:] for line in diff if line[0] != other] for other in "+-")
            places = [at for at in range(len(lines)) if lines[at : at + len(old)] == old]
            assert len(places) == 1, (
                f"Slurm's answer must have these lines once, and has them {len(places)} times: {old}"
            )
            assert reason.endswith("."), f"Give the reason as a sentence: {reason}"
            lines[places[0] : places[0] + len(old)] = new
        return lines

    def written(self):
        heading = f"=== {self.title}" + (f" [{', '.join(self.marks)}]" if self.marks else "")
        differences = [line for reason, diff in self.differences for line in (f"--- Allot: {reason}", *diff)]
        return "\n".join([heading, self.commands, "--- Slurm", *self.recorded, *differences, ""])


def read_cases(path):
    cases = []
    for text in re.split(r"^=== ", path.read_text(), flags=re.MULTILINE)[1:]:
        heading, _, body = text.partition("\n")
        title, marks = _HEADING.fullmatch(heading).groups()
        commands, *parts = (part.strip("\n") for part in re.split(r"^--- (?=Slurm$|Allot: )", body, flags=re.MULTILINE))
        sections = [(first, lines) for first, *lines in (part.split("\n") for part in parts)]
        recorded = next((lines for first, lines in sections if first == "Slurm"), [])
        differences = [(first.removeprefix("Allot: "), lines) for first, lines in sections if first != "Slurm"]
        cases.append(Case(path, title, marks.split(", ") if marks else [], commands, recorded, differences))
    return cases


def write_cases(path, cases):
    path.write_text("\n".join(case.written() for case in cases))
