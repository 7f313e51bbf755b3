from tests.console.visitor import visiting, words_of
from tests.fleet.conftest import NODES, has_returned, node_of
from tests.harness import FOREVER, moment, wait_for


def test_a_gpu_that_falls_off_the_bus_is_repaired_with_nobody_called_and_its_job_not_blamed(fleet):
    admin = fleet.admin
    job = admin.running(admin.submit("[ $ALLOT_ATTEMPT = 2 ] || sleep 3600", gpus=2, retries=0))
    node, since = node_of(job), len(admin.history(node_of(job)))
    admin.output("nodes", "inject", node, "79", "--gpu", "1", "--fixed-by", "reboot")
    first, second = admin.ended(job["id"])["attempts"]
    assert (first["outcome"], second["outcome"]) == ("lost", "finished")
    assert "GPU 1 reported Xid 79. That is the node's fault, not the job's" in first["stop_reason"]
    has_returned(admin, node, since)
    assert (fleet.steps(node), fleet.calls) == (["reboot xid", "burn-in"], [])
    assert "The step reboot succeeded" in admin.output("nodes", "show", node)


def test_protection_is_honoured_and_the_ladder_climbs_until_the_fault_is_gone(fleet):
    admin = fleet.admin
    job = admin.running(admin.submit(FOREVER, gpus=2, min_runtime="4s"))
    node, since = node_of(job), len(admin.history(node_of(job)))
    admin.post(f"/nodes/{node}/inject", {"fault": "remap_pending", "fixed_by": "reboot"})
    has_returned(admin, node, since)
    first = admin.running(job["id"], attempt=2)["attempts"][0]
    assert first["outcome"] == "drained"
    assert moment(first["ended_at"]) >= moment(first["protected_until"])
    assert fleet.steps(node) == ["reset row_remap", "reboot row_remap", "burn-in"]


def test_broken_hardware_calls_a_person_once_with_the_evidence(fleet):
    admin = fleet.admin
    admin.output("nodes", "inject", "main-4", "48", "--fixed-by", "nothing")
    node = admin.node_in("main-4", "needs_human")
    assert (node["unusable_gpus"], len(node["repair"]["tried"])) == ([0], 4)
    (call,) = wait_for(lambda: fleet.calls)
    assert (call.body["node"], call.body["event"]) == ("main-4", "needs_human")
    assert "Tried: reset_gpu succeeded; verification failed (GPU 0 reported Xid 48); reboot" in call.body["text"]
    with visiting(fleet.url, admin.token) as console:
        assert "It needs a person, since the ladder has no step left" in words_of(console.get("/nodes/main-4"))
    doctor = admin.cli("doctor")
    assert (doctor.returncode, "A person is needed for main-4" in doctor.stdout) == (1, True)

    fleet.check_now("main-4")
    assert admin.output("nodes", "repair", "main-4", "--wait") == "main-4 is ready.\n"
    assert len(fleet.calls) == 1


def test_a_check_runs_between_attempts_and_excuses_the_job_that_its_fault_killed(fleet):
    admin = fleet.admin
    held = [admin.running(admin.submit(FOREVER, gpus=2)) for _ in NODES[1:]]
    (node,) = set(NODES) - set(map(node_of, held))
    job = admin.submit(f"[ $ALLOT_ATTEMPT = 2 ] || {{ echo '<b>/data is gone' > {fleet.marks}/{node}.sick; exit 1; }}")
    first, second = admin.ended(job)["attempts"]
    assert "the check mount exited with 3: <b>/data is gone. That is the node's fault" in first["stop_reason"]
    assert (second["outcome"], fleet.steps(node)) == ("finished", ["remount mount", "burn-in"])
    with visiting(fleet.url, admin.token) as console:
        assert "&lt;b&gt;/data is gone" in console.get(f"/nodes/{node}")


def test_an_applications_xid_is_the_jobs_own_failure(fleet):
    admin = fleet.admin
    job = admin.running(admin.submit(f"until [ -e {fleet.marks}/go ]; do sleep 0.05; done; exit 1", gpus=2))
    admin.post(f"/nodes/{node_of(job)}/inject", {"fault": "xid", "xid": 31})
    wait_for((fleet.data / "agents" / node_of(job) / "virtual-faults.json").exists)
    wait_for(lambda: "31" in (fleet.data / "agents" / node_of(job) / "virtual-faults.json").read_text())
    (fleet.marks / "go").touch()
    assert "GPU 0 reported Xid 31, which programs cause" in admin.ended(job["id"])["message"]
    assert admin.node(node_of(job))["faults"] == []
    fleet.check_now(node_of(job))


def test_a_check_or_a_driver_that_hangs_has_failed_and_the_agent_goes_on(fleet):
    admin = fleet.admin
    job = admin.running(admin.submit(FOREVER, gpus=2))
    (fleet.marks / f"{node_of(job)}.hangs").touch()
    admin.post(f"/nodes/{node_of(job)}/inject", {"fault": "hang"})
    faults = wait_for(lambda: len(faults := admin.node(node_of(job))["faults"]) == 2 and faults)
    assert [fault["detail"] for fault in faults] == [
        "the GPUs' driver does not work (no answer within 2 s)",
        "the check mount took over 2s",
    ]
    assert admin.output("exec", job["id"], "--", "echo", "alive") == "alive\n"


def test_a_foreign_process_keeps_its_gpu_out_of_use_until_it_is_gone(fleet):
    admin = fleet.admin
    admin.output("nodes", "inject", "main-[1-4]", "foreign_process")
    wait_for(lambda: all(admin.node(name)["foreign_gpus"] == [0] for name in NODES))
    one, two = admin.submit(["true"]), admin.submit(["true"], gpus=2)
    assert admin.ended(one)["attempts"][0]["placement"][0]["gpus"] == [1]
    assert admin.job(two)["attempts"] == []
    (fleet.data / "agents/main-3/virtual-faults.json").unlink()
    assert node_of(admin.ended(two)) == "main-3"


def test_an_outbreak_raises_one_alert_and_the_cluster_keeps_working(fleet):
    admin = fleet.admin
    # Their protections keep the first ones from being mended before the third is seen.
    jobs = [admin.running(admin.submit(FOREVER, gpus=2))["id"] for _ in NODES]
    for node in NODES:
        (fleet.marks / f"{node}.sick").write_text("no such server")
        fleet.check_now(node)
    wait_for(lambda: all(node["faults"] and node["state"] == "ready" for node in admin.get("/nodes")["items"]))
    (call,) = wait_for(lambda: fleet.calls)
    assert (call.body["event"], "no such server" in call.body["text"]) == ("outbreak", True)
    admin.post(f"/jobs/{jobs[0]}/cancel")
    assert admin.ended(admin.submit(["true"]))["state"] == "succeeded"
    assert 'allot_outbreak_nodes{check="mount",cluster="main"} 4' in admin.http.get(f"{fleet.url}/metrics").text
    assert not any(map(fleet.steps, NODES))
