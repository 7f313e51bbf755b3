"""Metrics, alerts, the dashboard, logs and the doctor."""

import json
import re
import subprocess

import httpx
import yaml

from allot_protocol.base.sockets import free_port
from tests.harness import FOREVER, REPOSITORY, wait_for
from tests.programs import answers_http, from_the_system, serving

PROMETHEUS = REPOSITORY / "infra/prometheus"
RULES = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]


def test_the_rules_pass_promtool_and_each_has_a_runbook():
    subprocess.run([from_the_system("promtool"), "check", "rules", PROMETHEUS / "alerts.yml"], check=True)
    runbooks = re.findall(
        r"^\| `(Allot\w+)` \|", (REPOSITORY / "docs/operator/monitoring.md").read_text(), re.MULTILINE
    )
    assert runbooks == [rule["alert"] for rule in RULES]


def test_a_real_prometheus_has_data_for_every_panel_and_rule_and_fires_an_alert(fleet, tmp_path):
    admin, address = fleet.admin, f"127.0.0.1:{free_port()}"
    (tmp_path / "allot-token").write_text(admin.output("tokens", "add", "--scope", "metrics"))
    (tmp_path / "alerts.yml").symlink_to(PROMETHEUS / "alerts.yml")
    config = (PROMETHEUS / "prometheus.yml").read_text().replace("15s", "1s").replace("8700", str(fleet.port))
    (tmp_path / "prometheus.yml").write_text(config)

    def query(expression):
        answer = http.get("/query", params={"query": expression.replace("$cluster", ".*")}).json()
        assert answer["status"] == "success", answer
        return answer["data"]["result"]

    command = [from_the_system("prometheus"), f"--web.listen-address={address}", "--config.file=prometheus.yml"]
    with (
        serving(command, lambda: answers_http(f"http://{address}/-/ready"), cwd=tmp_path, env={}),
        httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False, verify=False) as http,
    ):
        admin.ended(admin.submit(["true"]))
        admin.post("/nodes/main-4/inject", {"fault": "remap_failed", "fixed_by": "nothing"})
        admin.node_in("main-4", "needs_human")
        admin.running(admin.submit(FOREVER, gpus=2))
        panels = json.loads((REPOSITORY / "infra/grafana/allot.json").read_text())["panels"]
        for expression in (target["expr"] for panel in panels for target in panel["targets"]):
            wait_for(lambda expression=expression: query(expression), expression)
        wait_for(lambda: [each["value"][1] for each in query(panels[0]["targets"][0]["expr"])] == ["0.25"])
        wait_for(lambda: query('ALERTS{alertname="AllotNodeNeedsHuman", alertstate="firing"}'))
        # That of an outbreak exists only during one, which another test brings about.
        for name in {name for rule in RULES for name in re.findall(r"allot_\w+", rule["expr"])} - {
            "allot_outbreak_nodes"
        }:
            assert query(name), name
        wait_for(lambda: len({each["metric"]["service"] for each in query("allot_process_cpu_seconds_total")}) == 4)

    text = admin.http.get(f"{fleet.url}/metrics").text
    subprocess.run([from_the_system("promtool"), "check", "metrics"], input=text.encode(), check=True)
    assert all(line.startswith(("#", "allot_")) for line in text.splitlines())
    labels = {"cluster", "state", "version", "node", "check", "budget", "service", "process", "le", "status"}
    assert set(re.findall(r'(\w+)="', text)) <= labels | {"outcome", "kind", "task", "result"}


def test_a_jobs_id_leads_through_the_logs_of_the_services(fleet):
    job = fleet.admin.ended(fleet.admin.submit(["true"]))["id"]

    def services():
        lines = (line for log in (fleet.data / "logs").glob("[aswb]*.log") for line in log.read_text().splitlines())
        return {entry["service"] for entry in map(json.loads, lines) if entry.get("job_id") == job}

    wait_for(lambda: services() == {"api", "scheduler", "agent"})


def test_the_doctor_finds_what_is_wrong_and_gives_the_remedy(fleet):
    admin = fleet.admin

    def complaints():
        findings = admin.get("/site/doctor")["items"]
        assert all(finding["remedy"] for finding in findings if finding["verdict"] != "ok")
        return {each["check"]: each["detail"] for each in findings if each["verdict"] == "failed"}

    wait_for(lambda: not complaints())
    checks = [line.split()[1] for line in admin.output("doctor").splitlines() if line[0] != " "]
    assert {*checks} == {
        "database",
        "leader",
        "redis",
        "services",
        "nodes",
        "clocks",
        "versions",
        "disk",
        "drivers",
        "isolation",
        "accounts",
        "records",
    }

    person = fleet.new_user(account="no-such-account")
    assert complaints() == {"accounts": "main-[1-4] has no Unix account no-such-account."}
    admin.call("PATCH", f"/users/{person.name}", {"disabled": True})

    (agent := fleet.child("agent-main-2")).suspend()
    try:
        assert complaints() == {"nodes": "No answer from main-2."}
    finally:
        agent.resume()
    unreachable = admin.cli("doctor", env={"ALLOT_URL": f"http://127.0.0.1:{free_port()}"})
    assert (unreachable.returncode, unreachable.stdout.split()[:2]) == (1, ["failed", "api"])


def test_settings_that_are_refused_leave_the_old_ones_and_members_see_no_commands(fleet, tmp_path):
    admin, before = fleet.admin, fleet.admin.get("/site")
    sign_in = "sign_in: {issuer: 'https://id.test', client_id: a, groups: {lab: [nobody]}}"
    (tmp_path / "site.yaml").write_text(f"clusters: [{{name: main}}]\n{sign_in}\n")
    refusal = admin.cli("site", "apply", "--yes", tmp_path / "site.yaml").stderr
    assert "site.yaml, line 2: sign_in: There is no budget 'nobody'" in refusal
    assert admin.get("/site") == before
    assert str(fleet.marks) in json.dumps(before)
    assert str(fleet.marks) not in json.dumps(fleet.new_user().get("/site"))
