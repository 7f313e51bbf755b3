import json
import re
import stat

import pytest
import yaml

from allot_protocol.settings.site import SiteSettings
from tests.harness import ACCOUNT, FOREVER, allot, clean_environment, unique, wait_for


@pytest.mark.slow
def test_a_new_user_signs_in_and_runs_a_job(live, folder):
    name, team = unique("newcomer"), unique("team")
    token = live.admin.output("users", "add", name, "--account", ACCOUNT)
    live.admin.output("budgets", "create", team, "--share", 2, "--member", name)
    env = clean_environment(folder)
    assert f"as {name}" in allot("login", live.url, env=env, stdin=token).stdout
    assert stat.S_IMODE((folder / "config/allot/credentials.json").stat().st_mode) == 0o600
    assert allot("run", "--scratch", "echo", "hello", env=env).stdout == "hello\n"
    assert re.search(rf"{name} +member +{ACCOUNT} +{team}", allot("whoami", env=env).stdout)
    assert "no token for http://localhost:9" in allot("jobs", env=env | {"ALLOT_URL": "http://localhost:9"}).stderr

    (listed,) = json.loads(allot("tokens", "--json", env=env).stdout)["items"]
    allot("tokens", "revoke", listed["id"], env=env)
    assert "revoked" in allot("jobs", env=env).stderr
    assert "token.revoke" in live.admin.output("audit", "--actor", name)


@pytest.mark.slow
def test_budgets_draws_the_tree_and_edits_it(live):
    admin, team = live.admin, live.new_budget("one", "two")
    admin.output("budgets", "create", f"{team}/one/deep")
    assert f"~ {team}/two: share 1 -> 3" in admin.output(
        "budgets", "set", f"{team}/two", "--share", 3, "--cap", 6, "-m", "why"
    )
    admin.output("budgets", "rename", f"{team}/one/deep", "low")
    admin.running(admin.submit(FOREVER, budget=f"{team}/two", gpus=2))
    lines = admin.output("budgets").splitlines()
    start = next(number for number, line in enumerate(lines) if line.startswith(f"{team} "))
    assert [re.sub(r" +\d.*", "", line) for line in lines[start : start + 4]] == [team, "├─ one", "│  └─ low", "└─ two"]
    assert re.fullmatch(r"└─ two +3 +[\d.]+ +6 +2 +\d+ GPU-s +[\d.]+ (under|over)", lines[start + 3])
    assert "by admin: why" in admin.output("budgets", "history")
    assert "version 1" in admin.cli("budgets", "archive", team, "--version", 1).stderr
    assert re.search(rf"{team}/two +admin", admin.output("usage", "--by", "budget,person"))


@pytest.mark.slow
def test_export_and_apply_keep_the_tree_in_a_file(live, folder):
    admin, team, file = live.admin, live.new_budget("one", "two"), folder / "budgets.yaml"
    file.write_text(admin.output("budgets", "export"))
    assert admin.output("budgets", "apply", file) == "The tree is already like that.\n"

    tree = yaml.safe_load(file.read_text())
    ours = next(budget for budget in tree["budgets"] if budget["name"] == team)
    ours["children"] = [ours["children"][0] | {"name": "uno", "share": 4}, {"name": "three"}]
    file.write_text(yaml.safe_dump(tree))
    declined = admin.cli("budgets", "apply", file, stdin="n\n")
    assert sorted(declined.stdout.splitlines()) == [
        f"+ {team}/three (share 1)",
        f"- {team}/two (archived)",
        f"~ {team}/one becomes {team}/uno",
        f"~ {team}/uno: share 1 -> 4",
    ]
    assert (declined.returncode, f"{team}/one" in admin.budgets()) == (1, True)
    assert "--yes" in admin.cli("budgets", "apply", file).stderr
    admin.output("budgets", "apply", file, stdin="y\n")
    assert admin.output("budgets", "apply", file) == "The tree is already like that.\n"

    manager = live.new_user(team, role="manager")
    manager.output("budgets", "set", f"{team}/uno", "--share", 9)
    assert f"{manager.name} edited the tree since" in admin.cli("budgets", "apply", file, "--yes").stderr
    admin.output("budgets", "apply", file, "--yes", "--overwrite")
    assert admin.budgets()[f"{team}/uno"]["share"] == 4


def test_new_settings_take_effect_and_keep_what_runs(start_site):
    site = start_site(virtual="1x8")
    admin, file = site.admin, site.folder / "site.yaml"
    before = admin.running(admin.submit(FOREVER))
    file.write_text(admin.output("site") + f"policy: {{max_min_runtime: 0:30:00}}\nshared_account: {ACCOUNT}\n")
    assert "+  max_min_runtime: 30m" in admin.output("site", "apply", file, "--yes")

    guest = site.new_user("default", account=None)
    assert guest.ended(guest.submit(["true"]))["min_runtime"] == "30m"
    assert admin.job(before["id"]) == before
    assert "still has nodes" in admin.refused("PUT", "/site", {"clusters": [{"name": "other"}]})["detail"]

    assert "empty by" in admin.output("nodes", "drain", "main-1", "--reason", "new fans")
    assert re.search(r"main-1 +main +draining +8 +0 +virtual +1 +new fans \(admin\)", admin.output("nodes"))
    admin.output("nodes", "resume", "main-1")
    wait_for(lambda: admin.node("main-1")["state"] == "ready")


def test_a_terminal_that_knows_only_ascii_still_gets_the_tree(live):
    live.new_budget("équipe")
    assert "?? ?quipe" in allot("budgets", env=live.admin.env | {"PYTHONIOENCODING": "ascii"}).stdout


@pytest.mark.parametrize(
    ("settings", "field", "said"),
    [
        (
            {"clusters": [{"name": "main", "region": "europe"}], "regions": [{"name": "eruope", "store": "/mnt/eu"}]},
            "regions[0].name",
            "region 'eruope'.*Did you mean.*europe",
        ),
        ({"classes": {"long": {"min_runtime": "9h"}}}, "classes.long.min_runtime", "9h.*8h.*`max_min_runtime`"),
        ({"classes": {"long": {"gpus": 0, "min_runtime": "8d"}}}, "classes.long.min_runtime", "`max_cpu_min_runtime`"),
        ({"classes": {"slow": {"grace": "1d"}}}, "classes.slow.grace", "`max_grace`"),
    ],
)
def test_settings_that_could_never_work_are_refused_but_still_read_if_stored(live, tmp_path, settings, field, said):
    (file := tmp_path / "site.yaml").write_text(json.dumps(settings))
    assert re.search(f"{re.escape(field)}.*{said}", live.admin.cli("site", "apply", file, "--dry-run").stderr, re.S)
    assert live.admin.refused("PUT", "/site", settings)["field"] == field
    assert SiteSettings.model_validate(settings).as_written().items() >= settings.items()


def test_a_class_for_clusters_without_gpus_may_be_protected_for_longer(live, tmp_path):
    (file := tmp_path / "site.yaml").write_text("classes: {notebook: {gpus: 0, min_runtime: 2d}}")
    assert "min_runtime: 2d" in live.admin.output("site", "apply", file, "--dry-run")
