"""The guide as MkDocs builds it and the API serves it."""

import dataclasses
import html
import re
import shutil
import subprocess
import sys

import httpx
import pytest
from mkdocs.exceptions import Abort
from playwright.sync_api import expect

from allot_core.base.policy import Policy
from allot_docs import build
from allot_protocol.jobs.specs import JobSpec
from tests.harness import REPOSITORY

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    done = subprocess.run([sys.executable, "-m", "allot_docs", folder, "--strict"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return folder


def rows_of(page):
    """The text of each table row's cells."""
    rows = re.findall(r"<tr>(.*?)</tr>", page.read_text(), re.DOTALL)
    cells = (re.findall(r"<td.*?>(.*?)</td>", row, re.DOTALL) for row in rows)
    return [[html.unescape(re.sub("<.*?>", "", cell)) for cell in row] for row in cells if row]


def test_the_reference_explains_every_setting_and_job_field(built):
    settings, fields = rows_of(built / "reference/settings.html"), rows_of(built / "reference/job-fields.html")
    assert [row[0] for row in settings + fields if not row[-1]] == []
    assert {row[0] for row in settings} >= {field.name for field in dataclasses.fields(Policy)}
    assert {row[0] for row in fields} == set(JobSpec.model_json_schema()["properties"])
    defaults = {row[0]: row[2] for row in settings}
    assert [defaults[name] for name in ("max_min_runtime", "margin", "log_size")] == ["8h", "0.05", "256MiB"]


def test_the_reference_has_nested_commands_and_the_bodies_of_routes(built):
    commands, routes = (built / "reference/cli.html").read_text(), (built / "reference/routes.html").read_text()
    assert "--move-jobs" in commands.partition('id="allot-budgets-archive"')[2].partition("<h3")[0]
    assert 'href="#jobspec"' in routes.partition('id="post-v1jobs"')[2].partition("<h3")[0]


def test_no_page_loads_anything_from_elsewhere_and_linked_files_come_along(built):
    assert [page for page in built.rglob("*.html") if re.search(r'(src|<link.*href)="\w*:?//', page.read_text())] == []
    assert (built / "files/examples/ddp.py.txt").read_text() == (REPOSITORY / "examples/ddp.py").read_text()


@pytest.mark.parametrize("link", ["missing.md", "README.md#missing", "../examples/missing.py"])
def test_a_broken_link_fails_the_build(link, tmp_path, monkeypatch, caplog):
    (source := tmp_path / "source/docs").mkdir(parents=True)
    (source / "README.md").write_text(f"# Home\n\n[A link]({link})\n")
    (source.parent / "mkdocs.yml").write_text((REPOSITORY / "mkdocs.yml").read_text().partition("nav:")[0])
    for name in ("CHANGELOG.md", "CONTRIBUTING.md"):
        shutil.copy(REPOSITORY / "LICENSE", source.parent / name)
    monkeypatch.setattr(build, "source_file", source.parent.joinpath)
    with pytest.raises(Abort, match="1 warnings in strict mode"):
        build.build_site(tmp_path / "site", strict=True)
    assert "missing" in caplog.text


def test_a_folder_with_other_files_is_not_emptied(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(Abort, match="holds other files"):
        build.build_site(tmp_path, strict=False)
    assert (tmp_path / "thesis.tex").exists()


def test_the_console_leads_to_the_guide_whose_search_finds_a_setting(live, open_console):
    page = open_console(live.admin, "/")
    page.get_by_role("link", name="Guide", exact=True).click()
    page.get_by_role("searchbox").fill("outbreak_window", timeout=300_000)
    page.keyboard.press("Enter")
    page.locator("article").get_by_role("link", name="policy", exact=True).click()
    expect(page.get_by_role("cell", name="outbreak_window", exact=True)).to_be_visible()
    with httpx.Client(base_url=live.url, trust_env=False) as stranger:
        assert "connect-src *:*/guide/;" in stranger.get("/guide/search/worker.js").headers["Content-Security-Policy"]
        assert stranger.get("/guide/missing.html").status_code == 404
        assert "The Allot guide" in stranger.get("/guide", follow_redirects=True).raise_for_status().text
