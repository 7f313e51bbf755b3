"""The example in the developer's guide works when it is applied to a copy of the code."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]


def patched(text, diff):
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        before = "".join(line[1:] for line in lines if line[0] != "+")
        assert text.count(before) == 1, f"the guide's context is out of date: {before}"
        text = text.replace(before, "".join(line[1:] for line in lines if line[0] != "-"))
    return text


def test_three_files_add_a_filter_that_decides_and_explains(tmp_path):
    guide = (ROOT / "docs/dev/adding-a-filter.md").read_text()
    blocks = re.findall(r'^```(\w+) title="(.+?)"\n(.*?)^```', guide, re.DOTALL | re.MULTILINE)
    assert len(blocks) == 3
    shutil.copytree(ROOT / "libs/allot_core", tmp_path / "libs/allot_core")
    for language, name, body in blocks:
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(patched(path.read_text(), body) if language == "diff" else body)

    env = os.environ | {"PYTHONPATH": f"{tmp_path / 'libs'}{os.pathsep}{ROOT}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "tests"]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)
    assert (result.returncode, "5 passed" in result.stdout) == (0, True), result.stdout + result.stderr
