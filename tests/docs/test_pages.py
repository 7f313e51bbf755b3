"""What the pages say about the code is so."""

import re

from allot_core.base.policy import HOUR, SECOND
from tests.core.lab import START, Lab
from tests.harness import REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *(REPOSITORY / "docs").rglob("*.md")]


def test_the_worked_example_is_what_the_core_decides():
    def clock(at):
        seconds = 9 * 3600 + (at - START) // SECOND
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}".removesuffix(":00")

    page = " ".join((REPOSITORY / "docs/concepts.md").read_text().split())
    site = Lab(nodes=2, shares={"language": 3, "vision": 1})
    for budget, used, standing in re.findall(r"\| `(\w+)` \| [\d,]+ \| ([\d,]+) \| ([\d.]+) \|", page):
        site.used(budget, int(used.replace(",", "")))
        site.decide()
        assert f"{site.standing(budget):.2f}" == standing
    jobs = re.findall(r"\| ([A-Z]) \| (\d\d):00 \| `?(\w+)`? \| (\d) \| (\d)h? \| (?:(\d)h|all day) \|", page)
    for name, hour, budget, gpus, protected, needs in jobs:
        site.run(START + (int(hour) - 9) * HOUR - site.now)
        terms = {"min_runtime": int(protected) * HOUR, "runtime": int(needs) * HOUR if needs else None}
        grace = site.site.policy.default_grace
        site.submit(name, None if budget == "none" else budget, int(gpus), grace=grace, exits_after=grace, **terms)
    assert f"its standing rises to {site.standing('vision'):.2f}." in page
    assert f"C is promised a start by {clock(site.jobs['C'].promise.start_by)}." in page

    assert site.run(4 * HOUR).stops == ["A"]
    starts = [(attempt.job.id, clock(attempt.started_at)) for attempt in site.attempts]
    assert starts == [("A", "09:00"), ("B", "09:00"), ("D", "10:00"), ("C", "11:00:30"), ("A", "13:00:30")]
    stop = site.attempts_of("A")[0].stop
    assert f"At {clock(stop.at)}, A is preempted." in page
    assert f"C starts at {starts[3][1]}." in page
    assert f"At {starts[4][1]}, C ends and A resumes" in page
    assert stop.reason in page


def test_every_source_path_that_a_page_names_exists():
    """A page may leave out the first folders of a path. The changelog also names what is gone."""
    tops = ("libs", "services", "tests", "benchmarks", "examples", "infra", "docs")
    source = rf"`((?:{'|'.join(tops)}|allot|allot_\w+)/[\w./@-]*|\w+/[\w/]+\.py)`"
    named = {path for page in PAGES if page.name != "CHANGELOG.md" for path in re.findall(source, page.read_text())}
    present = "".join(f"{path}\n" for top in tops for path in (REPOSITORY / top, *(REPOSITORY / top).rglob("*")))
    assert len(named) > 40
    assert sorted(path for path in named if f"/{path.rstrip('/')}\n" not in present) == []


def test_the_links_of_the_readme_lead_somewhere():
    """MkDocs checks those of all other pages."""
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", (REPOSITORY / "README.md").read_text()):
        assert (REPOSITORY / path).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (REPOSITORY / path).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], path
