"""Puts the API's routes, its middleware and the console together into one FastAPI application."""

from importlib.metadata import version

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import PlainTextResponse

from allot_api.api_reference import add_api_reference
from allot_api.console.site_map import add_console
from allot_api.context import Context, Person, Services
from allot_api.guide import add_guide
from allot_api.infra.client_version import RefuseOldClients
from allot_api.infra.request_queue import FairQueuing
from allot_api.operations import metrics
from allot_api.routes.agents import node, replicas
from allot_api.routes.jobs import (
    bookings,
    details,
    files,
    forecasts,
    groups,
    logs,
    progress,
    secrets,
    slurm_reports,
    slurm_submitting,
    steps,
    submitting,
    tunnels,
)
from allot_api.routes.site import budgets, clusters, maintenance, nodes, people, rollouts, settings, sign_in, usage
from allot_api.shortcut import SubmissionShortcut
from allot_protocol.base import tls
from allot_protocol.base.problems import MEDIA_TYPE, Problem, ProblemError
from allot_protocol.jobs.groups import LARGEST_TABLE
from allot_protocol.jobs.slurm import LARGEST_SUBMISSION
from allot_protocol.wire.serving import answer_with_problems
from allot_store.repositories import site_row

_DESCRIPTION = """
Share GPU clusters by time budgets. But for sign-in, every route under `/v1` needs `Authorization: Bearer TOKEN`.

Ids are opaque strings, and lists of states and reasons may grow. Durations carry a unit (`90s`, `1h30m`,
`8:00:00`). Errors are RFC 9457 problem documents that name the `field` and the `remedy`. A 429 or a 503
has `Retry-After`.
"""


def create_app(context: Context) -> FastAPI:
    app = FastAPI(
        title="Allot",
        version=version("allot-scheduler"),
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.context = context
    refusal = {"description": "Refused", "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
    v1 = APIRouter(prefix="/v1", responses={"4XX": refusal, 503: refusal | {"description": "Not available for now"}})
    for routes in (submitting, details, logs, groups, files, secrets, tunnels, budgets, usage, nodes, people, settings):
        v1.include_router(routes.router)
    for routes in (bookings, clusters, forecasts, maintenance, progress, steps, rollouts, sign_in, node, replicas):
        v1.include_router(routes.router)
    for routes in (slurm_submitting, slurm_reports):
        v1.include_router(routes.router)
    app.include_router(v1)
    uploads = "/v1(/snapshots/|/agent/replicas/.*/handover/)[^/]+"
    answer_with_problems(app, uploads, larger={"/v1/groups": LARGEST_TABLE, "/v1/slurm/jobs": LARGEST_SUBMISSION})
    app.add_middleware(SubmissionShortcut, context=context)
    app.add_middleware(FairQueuing, queues=context.queues)
    app.add_middleware(RefuseOldClients)

    @app.get("/healthz", tags=["site"])
    def check_health(services: Services) -> dict[str, str]:
        """Check that the API can store submissions, in which case it answers 200. This needs no token."""
        with services.database.reading() as session:
            site_row(session)
        return {"status": "ready"}

    @app.get(tls.AUTHORITY_PATH, tags=["site"], response_class=PlainTextResponse)
    def read_authority(services: Services) -> Response:
        """Download the certificate of the site's own authority, or get 404 if it has none.

        This needs no token, so trust it only by its fingerprint.
        """
        if not services.authority:
            raise ProblemError(404, "This site has no authority of its own.", "Ask an admin for its certificate.")
        return PlainTextResponse(services.authority)

    @app.get("/metrics", tags=["site"], response_class=PlainTextResponse)
    def read_metrics(services: Services, _: Person) -> Response:
        """Read the metrics of the whole site and of each of its services, in Prometheus's format."""
        return Response(metrics.exposition(services), media_type="text/plain; version=0.0.4")

    add_api_reference(app)
    add_guide(app)
    add_console(app, context)
    return app
