"""In its snapshot a job reads what it would in the shell, and what it writes is its own."""

import os
import shutil
import subprocess
import sys
import tarfile

import pytest

from allot.snapshots import version
from allot_agent.errands.workspace.ignored_files import COPIED_BYTES, OPENED_ENTRIES
from allot_protocol.files.archives import list_folder
from tests.harness import needs_root, wait_for
from tests.researchers.conftest import move

KEY = "-----BEGIN PRIVATE KEY-----\n" + "A" * 64


def put(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


def run(person, root, script, *flags, **env):
    return person.output("run", *flags, "--", "sh", "-ec", script, cwd=root, env=env)


def last_job(person):
    return person.get("/jobs", owner=person.name, limit=1)["items"][0]


def fetched(person, job, into):
    person.output("fetch", job, into)
    return {str(path.relative_to(into)): path.read_text() for path in into.rglob("*") if path.is_file()}


def uploaded(site, job):
    with tarfile.open(next(site.data.glob(f"blobs/snapshots/*/{job['snapshot']['digest']}*"))) as archive:
        return archive.getnames()


def git(root, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=root, text=True)


def test_links_lead_where_they_led_and_ignored_data_is_read_but_never_overwritten(researcher, repository, folder):
    root = repository({".gitignore": "scratch\nruns/\ndata/*\n!data/keep\n", "data/keep": "", "src/a": "inner\n"})
    put(folder, {"corpus/a": "corpus\n", "fast/step": "7\n"})
    put(root, {"data/deep/x": "data\n", "runs/log": "from the shell\n"})
    for name, target in {
        "src/inputs": "../../corpus",
        "scratch": "../fast",
        "inner": "src/a",
        "data/y": "../../fast",
    }.items():
        (root / name).symlink_to(target)
    script = "cat src/inputs/a scratch/step inner data/deep/x data/y/step; echo 8 > scratch/step; echo job >> runs/log"
    assert run(researcher, root, f"{script}; echo new > runs/new") == "corpus\n7\ninner\ndata\n7\n"
    assert ((folder / "fast/step").read_text(), [path.read_text() for path in (root / "runs").iterdir()]) == (
        "8\n",
        ["from the shell\n"],
    )
    outputs = fetched(researcher, last_job(researcher)["id"], folder / "got")
    assert outputs == {"runs/log": "from the shell\njob\n", "runs/new": "new\n"}


@pytest.mark.parametrize("account", ["root", "nobody"])
def test_what_a_job_changes_in_data_too_large_to_copy_is_its_own_and_follows_it(apart, repository, folder, account):
    needs_root()
    person, root = apart.new_user(apart.new_budget(), account=account), repository({".gitignore": "data\n.venv\n"})
    put(root, {f"data/many/{number}": "x" for number in range(OPENED_ENTRIES + 1)} | {"data/many/old/a": ""})
    put(root, {"data/large": "", ".venv/pyvenv.cfg": ""})
    os.truncate(root / "data/large", COPIED_BYTES + 1)
    subprocess.run(["chown", "-R", f"{account}:", root / "data", root / ".venv"], check=True)
    before = list_folder(root / "data")
    first = "stat -Lc %s data/large; ! touch .venv/new; echo small > data/large; rm -r data/many/7 data/many/old"
    first += "; mkdir data/many/old; echo 1 >> data/many/8; echo new > data/many/old/b; echo ready; sleep 3600"
    second = "cat data/large data/many/8 data/many/9; ls data/many/old; [ ! -e data/many/7 ]; echo 2 >> data/many/9"
    job = run(person, root, f"if [ $ALLOT_ATTEMPT = 1 ]; then {first}; else {second}; fi", "-d").strip()
    said = person.printed(job, "ready")
    assert (said.startswith(f"{COPIED_BYTES + 1}\n"), said.count("Read-only file system")) == (True, 1)
    written = {"data/large": "small\n", "data/many/8": "x1\n", "data/many/old/b": "new\n"}
    wait_for(lambda: person.get(f"/jobs/{job}/files/outputs")["size"], "a copy while it runs")
    assert fetched(person, job, folder / "early") == written

    move(apart, person, job)
    assert (person.ended(job)["state"], person.logs(job, attempt=2).endswith("small\nx1\nxb\n")) == ("succeeded", True)
    assert fetched(person, job, folder / "got") == written | {"data/many/9": "x2\n"}
    assert list_folder(root / "data") == before


def test_the_next_attempt_on_the_same_node_finds_what_was_changed_in_large_data(apart, researcher, repository):
    needs_root()
    put(root := repository({".gitignore": "large\n"}), {"large": ""})
    os.truncate(root / "large", COPIED_BYTES + 1)
    apart.admin.post("/nodes/right/drain")
    script = "[ $ALLOT_ATTEMPT = 1 ] || exec head -c 20 large; echo saved > large; exit 1"
    job = run(researcher, root, script, "-d", "--retries", "1").strip()
    assert (researcher.ended(job)["state"], researcher.logs(job).endswith("]\nsaved\n")) == ("succeeded", True)


def test_where_no_overlay_can_be_mounted_large_data_is_only_read_and_the_log_says_so(apart, repository):
    needs_root()
    root = repository({".gitignore": "data\n"})
    put(root, {"data/large": "", "data/mounted/a": ""})
    os.truncate(root / "data/large", COPIED_BYTES + 1)
    # The kernel lets no account lay an overlay over a folder that has a mount in it.
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", root / "data/mounted"], check=True)
    try:
        said = run(apart.admin, root, "! echo > data/large", "--min-runtime", "0")
    finally:
        subprocess.run(["umount", "--lazy", root / "data/mounted"], check=True)
    assert said.startswith("[allot: These are too large to copy, so they can only be read: data/large.]")
    assert (root / "data/large").stat().st_size == COPIED_BYTES + 1


def test_ignored_files_are_read_only_with_the_owners_rights(apart, repository):
    needs_root()
    root = repository({".gitignore": "private\npublic\n"})
    put(root, {"private": "hidden", "public": "open\n"})
    (root / "private").chmod(0o600)
    said = run(apart.new_user(apart.new_budget(), account="nobody"), root, "cat public; ! cat private")
    assert (said.startswith("open\n"), "Permission denied" in said) == (True, True)


def test_what_the_node_cannot_see_is_named_and_fails_nothing(researcher, repository, folder):
    root = repository({".gitignore": "data\n", "a": "here\n"})
    put(root, {"data/x": ""})
    (root / "inputs").symlink_to("/no/such/mount")
    blocker = researcher.submit(["sleep", "3600"])
    job = researcher.output("run", "-d", "--after-end", blocker, "cat", "a", cwd=root).strip()
    shutil.rmtree(root)
    researcher.post(f"/jobs/{blocker}/cancel")
    assert researcher.ended(job)["state"] == "succeeded"
    for said in (researcher.logs(job), researcher.output("why", job)):
        assert ("so the job has none: data." in said, "inputs -> /no/such/mount" in said) == (True, True)


def test_what_lies_beside_the_project_is_there_and_what_is_made_there_follows_the_job(
    apart, researcher, repository, folder
):
    root = repository({"a": ""})
    put(folder, {"shared/vocabulary": "words\n"})
    script = "cat ../shared/vocabulary; touch ../shared/seen $ALLOT_CHECKPOINT_DIR/a; mkdir -p ../runs"
    script += "; echo $ALLOT_ATTEMPT >> ../runs/model; echo ready; [ $ALLOT_ATTEMPT = 2 ] || sleep 3600"
    job = run(researcher, root, script, "-d").strip()
    researcher.printed(job, "words\nready")
    move(apart, researcher, job)
    assert (researcher.ended(job)["state"], (folder / "shared/seen").exists()) == ("succeeded", True)
    assert fetched(researcher, job, folder / "got") == {"_parent/runs/model": "1\n2\n"}
    scratch = researcher.ended(researcher.submit("echo up > ../note"))["id"]
    assert fetched(researcher, scratch, folder / "scratch") == {"_parent/note": "up\n"}


def test_paths_reach_any_number_of_folders_above_the_project(apart, researcher, repository, folder):
    (root := folder / "code.d/work/checkpoint").parent.mkdir(parents=True)
    repository({"a": "own\n"}).rename(root)
    put(folder, {"data/words": "far\n", "code.d/work/work/words": "near\n"})
    git(folder, "init", "-q")
    script = "cat ../../../data/words ../work/words ../../work/checkpoint/a; ! git rev-parse 2> /dev/null"
    script += "; mkdir -p ../../runs; echo $ALLOT_ATTEMPT | tee -a ../../runs/model >> ../log; basename $PWD"
    job = run(researcher, root, f"{script}; [ $ALLOT_ATTEMPT = 2 ] || sleep 3600", "-d").strip()
    researcher.printed(job, "far\nnear\nown\ncheckpoint\n")
    move(apart, researcher, job)
    assert researcher.ended(job)["state"] == "succeeded"
    assert fetched(researcher, job, folder / "got") == {"_parent/_parent/runs/model": "1\n2\n", "_parent/log": "1\n2\n"}
    assert sorted(path.name for path in (folder / "code.d").rglob("[rl]*") if ".git" not in path.parts) == []


def test_empty_folders_and_the_times_of_files_are_as_in_the_project(researcher, repository):
    root = repository({"in": "", "out": ""})
    (root / "logs/today").mkdir(parents=True)
    os.utime(root / "out", (1000, 1000))
    assert run(researcher, root, "touch logs/today/a; [ in -nt out ]; stat -c %Y out") == "1000\n"


def test_a_full_path_into_the_project_leads_into_the_copy(researcher, repository):
    root = repository({"run.sh": "echo job > out/model; cat runs/model", "runs/model": "mine\n"})
    (root / "out").symlink_to(root / "runs")
    blocker = researcher.submit(["sleep", "3600"])
    job = researcher.output("run", "-d", "--after-end", blocker, "sh", root / "run.sh", cwd=root).strip()
    put(root, {"run.sh": "echo edited"})
    researcher.post(f"/jobs/{blocker}/cancel")
    researcher.ended(job)
    assert (researcher.logs(job), (root / "runs/model").read_text()) == ("job\n", "mine\n")


def test_an_ignored_file_that_the_job_has_deleted_stays_deleted(researcher, repository):
    put(root := repository({".gitignore": "runs"}), {"runs/900": "", "runs/kept": ""})
    job = run(researcher, root, "echo $(ls runs); rm -f runs/900; touch runs/10; exit 1", "-d").strip()
    for _ in range(2):
        researcher.ended(job)
        job = researcher.output("retry", job).strip()
    researcher.ended(job)
    assert researcher.logs(job).endswith("\n10 kept\n")


@pytest.mark.parametrize("layout", ["path", "finder", "variable"])
def test_the_projects_own_package_comes_from_the_snapshot(researcher, repository, layout):
    root = repository({"src/mine/__init__.py": "print('as submitted')", ".gitignore": ".venv\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / ".venv"], check=True)
    (packages,) = root.glob(".venv/lib/*/site-packages")
    # What pip writes for an editable install, by setuptools' two ways.
    finder = f"MAPPING: dict[str, str] = {{'mine': '{root}/src/mine'}}\n"
    put(
        packages,
        {"path": {"mine.pth": f"{root}/src\n"}, "finder": {"__editable___mine_finder.py": finder}}.get(layout, {}),
    )
    blocker = researcher.submit(["sleep", "3600"])
    env = {"PYTHONPATH": f"{root}/src"} if layout == "variable" else {}
    job = run(researcher, root, ".venv/bin/python -c 'import mine'; sleep 3600", "-d", "--after-end", blocker, **env)
    put(root, {"src/mine/__init__.py": "print('edited')"})
    researcher.post(f"/jobs/{blocker}/cancel")
    assert researcher.printed(job := job.strip(), "\n") == "as submitted\n"
    assert researcher.output("exec", job, "--", ".venv/bin/python", "-c", "import mine") == "as submitted\n"


@pytest.mark.parametrize("history", ["untagged", "tagged", "ahead", "merged", "dirty"])
def test_the_shallow_repository_tells_the_same_version_and_holds_no_content(repository, folder, history):
    root = repository({"sub/a": "old content"})
    git(root, "checkout", "-qb", "side")
    git(root, "commit", "-qm", "aside", "--allow-empty")
    git(root, "checkout", "-q", "-")
    git(root, "commit", "-qm", "second", "--allow-empty")
    if history != "untagged":
        git(root, "tag", "-am", "release", "v1.2.3")
    if history in ("ahead", "merged"):
        git(root, "commit", "-qm", "third", "--allow-empty")
    if history == "merged":
        git(root, "merge", "-qm", "merge", "side")
    if history == "dirty":
        put(root, {"sub/a": "new"})
    (copy := folder / "copy").mkdir()
    version.shallow_repository(root, copy)
    shutil.copytree(root / "sub", copy / "sub")
    describe = ["describe", "--tags", "--long", "--dirty", "--always"]
    assert git(copy, *describe) == git(root, *describe)
    assert "blob" not in git(copy, "cat-file", "--batch-all-objects", "--batch-check")


def test_a_uv_project_whose_version_comes_from_git_can_ask_git(researcher, repository):
    project = '[project]\nname = "mine"\nversion = "1"\n[tool.uv]\npackage = false\n'
    root = repository({"pyproject.toml": project, "lib/pyproject.toml": '[project]\ndynamic = ["version"]\n'})
    git(root, "tag", "v1.2.3")
    said = run(researcher, root, "git describe --tags --dirty", "--uv", UV_PYTHON=sys.executable, UV_OFFLINE="1")
    assert said.endswith("\nv1.2.3\n")


def test_a_home_folder_in_git_is_no_project(researcher, repository):
    home = repository({".bashrc": "", "work/a": ""})
    put(home, {".ssh/id_ed25519": KEY})
    assert run(researcher, home / "work", "pwd", HOME=str(home)) == f"{home}/work\n"
    assert last_job(researcher)["snapshot"] is None


def test_untracked_credentials_are_not_uploaded_and_are_read_in_place(apart, researcher, repository):
    root = repository({"tests/fixture.pem": KEY})
    secret = {".env": "A=1\n", "sub/.env.local": "", ".netrc": "", "deploy": KEY, "gcp.json": repr(KEY), ".ssh/x": ""}
    secret |= dict.fromkeys(["prod.env", "wandb.key", ".hf_token", ".streamlit/secrets.toml"], "")
    put(root, secret | {".env.example": "", "ca.pem": "-----BEGIN CERTIFICATE-----"})
    result = researcher.cli("run", "cat", ".env", cwd=root)
    assert (result.stdout, result.stderr.count("Untracked credentials are not uploaded: .env, ")) == ("A=1\n", 1)
    job = last_job(researcher)
    assert uploaded(apart, job) == [".env.example", "ca.pem", "tests/fixture.pem"]
    files = wait_for(lambda: (files := researcher.get(f"/jobs/{job['id']}/files/outputs"))["complete"] and files)
    assert files["size"] == 0
