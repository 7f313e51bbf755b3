"""Starts the tests' cluster under Allot, with Slurm's commands linked into a folder on the user's PATH."""

import contextlib
import sqlite3

from allot.cli.slurm.links import make_links
from tests.harness import ACCOUNT, ENDED, running_site
from tests.slurm import cluster
from tests.slurm.shell import Shell

_GPU_TYPES = {node.partition: node.gpu_type for node in cluster.NODES.values()}
SETTINGS = {
    "clusters": [{"name": partition, "gpu_type": gpu_type} for partition, gpu_type in _GPU_TYPES.items()],
    "budgets": [{"name": account, "share": share} for account, share in cluster.SHARES.items()],
    "classes": {qos: {} for qos in cluster.QOS},
    "slurm": {
        "cluster_name": cluster.NAME,
        "default_accounts": {cluster.USER: cluster.OWN_ACCOUNTS[0]},
        "def_mem_per_cpu": "4000M",
    },
    "policy": {"default_grace": "2s"},
}
# The agents import this at start, so that the nodes are the same on any machine.
_PRETEND_HOST = f"""
import os, sys

if "allot_agent" in sys.orig_argv:
    os.sched_getaffinity = lambda _: set(range({cluster.CPUS}))
    pages = {cluster.MEGABYTES} * 2**20 // os.sysconf("SC_PAGE_SIZE")
    os.sysconf = lambda name, real=os.sysconf: pages if name == "SC_PHYS_PAGES" else real(name)
"""


@contextlib.contextmanager
def allot_site(settings=SETTINGS):
    with running_site(settings, virtual=None) as site:
        with contextlib.closing(sqlite3.connect(site.data / "allot.db", timeout=30)) as database, database:
            database.execute("DELETE FROM sqlite_sequence WHERE name = 'jobs'")
            database.execute("INSERT INTO sqlite_sequence VALUES ('jobs', ?)", [cluster.FIRST_JOB_ID - 1])
        _add_nodes(site)
        site.admin.post("/users", {"name": cluster.USER, "account": ACCOUNT})
        site.admin.edit(*({"op": "add_member", "path": path, "user": cluster.USER} for path in cluster.OWN_ACCOUNTS))
        site.ada = site.person(site.admin.post(f"/users/{cluster.USER}/tokens")["token"], cluster.USER)
        make_links(commands := site.folder / "commands")
        site.ada.env["PATH"] = f"{commands}:/usr/bin:/bin"
        yield site
        site.admin.cancel_all()


def _add_nodes(site):
    (stand_in := site.folder / "host").mkdir()
    (stand_in / "sitecustomize.py").write_text(_PRETEND_HOST)
    for name, node in cluster.NODES.items():
        site.register_node(name, node.partition)
        site.start_agent(
            name, ["--virtual", str(node.gpus), "--jobs-dir", site.folder / "jobs"], {"PYTHONPATH": str(stand_in)}
        )
    site.wait_for_nodes(cluster.NODES)


class AllotShell(Shell):
    def __init__(self, site):
        own = {name: site.ada.env[name] for name in ("PATH", "ALLOT_URL", "ALLOT_TOKEN", "XDG_CONFIG_HOME")}
        super().__init__(own | {"USER": cluster.USER})
        self._site = site

    def is_in(self, state, job_id):
        """Reads the database, since polling the API would take more time than the cases themselves."""
        first, _, index = job_id.partition("_")
        query = """
            SELECT state FROM jobs LEFT JOIN job_status ON job_id = id
            WHERE (id = :first OR group_id = (SELECT group_id FROM jobs WHERE id = :first))
            AND (:index = '' OR member = :index)
        """
        with contextlib.closing(sqlite3.connect(self._site.data / "allot.db", timeout=30)) as database:
            states = {state for (state,) in database.execute(query, {"first": first, "index": index})}
        return states <= set(ENDED) or state in states

    def cancel_all(self):
        self._site.admin.cancel_all()
