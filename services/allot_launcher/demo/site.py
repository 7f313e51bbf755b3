"""Sets up the demo's site: an invented institute with a simulated week of history, and work to show in its console."""

from datetime import UTC, datetime, timedelta
from typing import Any

from allot import Client
from allot_core.api.units import DAY, SECOND
from allot_launcher.demo.history import simulate_history
from allot_protocol.base import units
from allot_protocol.models.budget_files import flatten
from allot_protocol.settings.site import SiteFile
from allot_sim.api.scenarios import generate
from allot_store.db import Database

NODES = 4
PRETRAINING, VIDEO, WEATHER = "language/pretraining", "vision/video", "science/weather"

_DAYS = 7
_SEED = 9
"""This seed's week leaves language under its share and vision ahead of it, which the story builds on."""


def site_file() -> SiteFile:
    scenario = generate(_SEED, NODES, _DAYS)
    for path, budget in flatten(scenario.site.budgets):
        budget.members = sorted({job.request.user for job in scenario.jobs if job.request.budget == path})
        budget.members += ["admin"] if path == PRETRAINING else []
        budget.managers = [f"{path}-lead"] if budget.children else []
    policy = {"default_min_runtime": "10s", "default_grace": "2s"}
    return SiteFile.model_validate({"budgets": scenario.site.budgets, "policy": policy})


def add_history(database: Database) -> None:
    until = units.now() - SECOND
    with database.writing() as session:
        simulate_history(session, generate(_SEED, NODES, _DAYS).jobs, until - _DAYS * DAY, until, ends_idle=True)


def submit_background_work(admin: Client, teams: dict[str, Client]) -> None:
    """Leaves sleeping jobs, a dated edit and a request to look at.

    The last node stays open to the visitor's own jobs.
    """

    def start(team: str, name: str, **spec: Any) -> None:
        teams[team].submit(["sh", "-c", 'while echo "step $((step += 1))"; do sleep 5; done'], name=name, **spec)

    start(VIDEO, "tracker", gpus=8, min_runtime="6h")
    start(WEATHER, "forecast", gpus=4, min_runtime="3h")
    start(WEATHER, "ensemble", gpus=4, min_runtime="20s")
    start(PRETRAINING, "tokenizer", gpus=8, min_runtime="2h")
    start(VIDEO, "thumbnails", gpus=2, min_runtime=0)
    start(PRETRAINING, "scaling-run", gpus=8, replicas=3, min_runtime="4h")
    soon = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) + timedelta(days=3)
    change = {"op": "set_share", "path": "language/alignment", "share": 3}
    admin.budgets.edit([change], version=1, note="evaluations before the release", until=soon)
    teams[WEATHER].time_requests.ask(WEATHER, 4.5, "the storm season's reanalysis", until=soon)
