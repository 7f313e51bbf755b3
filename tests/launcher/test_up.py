import json
import re
import socket
import stat
import subprocess

import httpx
import pytest
import redis

from tests.harness import ALLOT, allot, clean_environment, wait_for


def one_line(result):
    assert result.returncode > 0
    (line,) = result.stderr.splitlines()
    return line


def test_the_data_folder_and_the_credentials_are_private(live):
    assert stat.S_IMODE(live.data.stat().st_mode) == 0o700
    assert stat.S_IMODE((live.data / "credentials.json").stat().st_mode) == 0o600
    assert json.loads((live.data / "credentials.json").read_text()).keys() == {"url", "token"}


@pytest.mark.slow
def test_redis_and_the_budget_service_demand_credentials(live):
    api = live.child("api").environ()
    with redis.Redis(port=httpx.URL(api["ALLOT_REDIS_URL"]).port) as stranger, pytest.raises(redis.AuthenticationError):
        stranger.ping()
    headers = {"Authorization": f"Bearer {live.admin.token}", "Allot-User": "admin"}
    assert httpx.get(f"{api['ALLOT_BUDGET_URL']}/v1/budgets", headers=headers, trust_env=False).status_code == 401


@pytest.mark.slow
def test_a_second_start_on_one_folder_is_refused(live):
    line = one_line(allot("up", "--data", live.data, "--port", 0, env=live.env))
    assert f"Another `allot up` is already using {live.data}" in line
    assert (live.data / "credentials.json").exists()


@pytest.mark.slow
def test_a_busy_port_is_refused(folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = one_line(allot("up", "--port", port, env=clean_environment(folder)))
    assert line == f"allot: Port {port} on 127.0.0.1 is in use. Choose another with --listen or --port."


@pytest.mark.slow
def test_a_bad_site_file_is_refused_with_its_line_and_nothing_is_made(folder):
    (folder / "site.yaml").write_text("budgets:\n  - name: a\n    shares: 3\n")
    line = one_line(allot("up", "--site", folder / "site.yaml", env=clean_environment(folder)))
    assert line.endswith("site.yaml, line 3: budgets[0].shares: unknown field. Did you mean 'share'?")
    assert not (folder / "share").exists()


@pytest.mark.slow
def test_a_limit_on_a_budget_that_the_site_file_lacks_is_refused(folder):
    (folder / "site.yaml").write_text("admission: [{budget: vision, jobs: 1}]")
    line = one_line(allot("up", "--port", 0, "--site", folder / "site.yaml", env=clean_environment(folder)))
    assert "admission[0].budget: There is no budget 'vision'. Add it under `budgets`." in line


@pytest.mark.parametrize(
    "layout", ["2", "0x8", "2x", "9999x8", "=2x8", "a=", "a=1x0", "1x4+7", "1x4+7x9g.10gb", "1x8+1024x1g.10gb"]
)
def test_a_bad_layout_is_refused(folder, layout):
    assert "like 2x8" in one_line(allot("up", "--virtual", layout, env=clean_environment(folder)))


@pytest.mark.slow
def test_a_virtual_cluster_that_cannot_be_is_named(folder):
    (folder / "site.yaml").write_text("clusters: [{name: east}]")
    env, site = clean_environment(folder), ["--site", folder / "site.yaml"]
    line = one_line(allot("up", "--port", 0, *site, "--virtual", "eats=1x2", env=env))
    assert "there is no cluster 'eats'. Did you mean 'east'?" in line
    assert "cannot name a cluster 'a/b'" in one_line(allot("up", "--port", 0, "--virtual", "a/b=1x2", env=env))
    assert "at most 64 in all" in one_line(allot("up", "--virtual", "a=40x1", "--virtual", "b=40x1", env=env))


@pytest.mark.slow
def test_virtual_nodes_start_in_named_clusters_and_follow_the_next_start(start_site):
    def nodes():
        return {node["name"]: (node["cluster"], node["gpus"]) for node in site.admin.get("/nodes")["items"]}

    def restart(*flags):
        assert site.stop() == 0
        site.arguments = [each for each in site.arguments if not str(each).startswith("--virtual")] + [*flags]
        site.start()

    site = start_site(virtual=["east=1x2", "west=1x4", "east=1x1"])
    assert nodes() == {"east-1": ("east", 2), "east-2": ("east", 1), "west-1": ("west", 4)}
    restart("--virtual=west=1x8")
    wait_for(lambda: nodes() == {"west-1": ("west", 8)})
    restart()
    assert nodes() == {"west-1": ("west", 8)}


@pytest.mark.slow
def test_a_folder_that_others_share_is_not_made_private(folder):
    (shared := folder / "shared").mkdir()
    shared.chmod(0o1777)
    assert "a folder of its own" in one_line(allot("up", "--data", shared, env=clean_environment(folder)))
    assert stat.S_IMODE(shared.stat().st_mode) == 0o1777


def test_without_gpus_it_says_so_and_a_node_can_join(start_site):
    site = start_site(virtual=None)
    if site.admin.get("/nodes")["items"]:
        pytest.skip("this machine has GPUs")
    wait_for(lambda: "allot up --virtual 2x8" in site.output, "the banner")
    assert "no nodes in main" in site.admin.refused("POST", "/jobs", {"command": ["true"]})["detail"]

    variable, _, *arguments = site.admin.output("nodes", "add", "gpu01").split()
    job = site.admin.submit("echo $CUDA_VISIBLE_DEVICES", gpus=2)
    env = site.env | dict([variable.split("=")]) | {"ALLOT_JOBS_DIR": str(site.folder / "jobs")}
    assert "Add --virtual 8" in one_line(allot(*arguments, env=env))
    assert "belongs to no node" in one_line(allot(*arguments, "--virtual", 4, env=env | {"ALLOT_NODE_TOKEN": "wrong"}))
    with subprocess.Popen([*ALLOT, *arguments, "--virtual", "4"], env=env, stderr=subprocess.PIPE, text=True) as agent:
        try:
            site.admin.ended(job)
            assert site.admin.logs(job) == "0,1\n"
            assert "Drain it first" in site.admin.cli("nodes", "remove", "gpu01").stderr
            assert "is drained" in site.admin.output("nodes", "drain", "gpu01", "--wait")
            site.admin.output("nodes", "remove", "gpu01")
            assert "belongs to no node" in agent.communicate(timeout=60)[1]
        finally:
            agent.kill()
    wait_for(lambda: site.admin.budgets()["default"]["standing"] is None)


@pytest.mark.slow
def test_the_demo_tells_its_story_and_stays_up(folder):
    env, output = clean_environment(folder) | {"ALLOT_JOBS_DIR": str(folder / "jobs")}, folder / "demo.txt"
    with (
        output.open("w") as file,
        subprocess.Popen([*ALLOT, "up", "--demo", "--port", "0"], env=env, stdout=file) as demo,
    ):
        try:
            wait_for(lambda: "In another terminal" in output.read_text() or demo.poll() is not None, "the demo", 180)
            assert allot("run", "--", "echo", "mine", env=env).stdout == "mine\n"
            usage = json.loads(allot("usage", "--by", "cluster", "--json", env=env).stdout)["items"][0]
            assert usage["used_gpu_seconds"] > 0.5 * 32 * 6 * 86_400
            url, link = re.findall(r"(http://\S+)/sign-in#(\S+)", output.read_text())[-1]
            with httpx.Client(base_url=url, follow_redirects=True, trust_env=False, verify=False) as http:
                assert "is simulated" in http.post("/sign-in", data={"link": link}).text
        finally:
            demo.terminate()
    story = " ".join(output.read_text().split())
    for event in (
        "(vision/video detect-4) starts on 8 GPUs",
        "They are held for it: it starts by",
        "is preempted. Gave way to job",
        "resumed from the checkpoint at step",
        "a free job gives way to any charged job",
        "is drained: no process is left on it",
    ):
        assert event in story
    assert demo.returncode == 0


@pytest.mark.slow
def test_the_agent_of_a_removed_node_is_not_started_again(start_site):
    site = start_site(virtual="1x2")
    site.admin.output("nodes", "drain", "main-1", "--wait")
    site.admin.output("nodes", "remove", "main-1")
    wait_for(lambda: "The agent-main-1 stays stopped" in site.output)
