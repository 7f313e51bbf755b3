"""Prepares a data folder's database, its first admin and the nodes on this machine."""

import datetime as dt
import os
import pwd
import socket
from pathlib import Path
from typing import Any, Literal

import pynvml
from pydantic import BaseModel, Field
from sqlmodel import Session, col, select

from allot_launcher.authority import new_authority
from allot_launcher.options import LaunchError, Options, say
from allot_launcher.virtual_nodes import LocalNode, node_name, site_for, virtual_nodes
from allot_protocol.base import tls
from allot_protocol.base.folders import write_private
from allot_protocol.base.node_ranges import fold
from allot_protocol.base.virtual import Layout
from allot_protocol.settings.site import SiteFile
from allot_store import journal
from allot_store.db import Database
from allot_store.repositories import (
    IS_PRESENT,
    add_token,
    admit_any_agent,
    bearer_of,
    enrol_node,
    load_settings,
    new_secret,
    node_with_token,
    retire_node,
)
from allot_store.schema import migrate
from allot_store.seed import is_seeded, seed
from allot_store.tables import NodeRow, UserRow

DATABASE, MOVED, STATE_FILE = "allot.db", "moved.db", "launcher.json"
_ACTOR = "allot up"


class LauncherState(BaseModel):
    """Holds the contents of launcher.json, which one start of `allot up` passes on to the next."""

    version: Literal[1] = 1
    admin_token: str = ""
    node_tokens: dict[str, str] = {}
    virtual: list[Layout] = []
    jobs_dir: Path | None = None
    secrets_key: str = Field(default_factory=new_secret)
    authority: str | None = None
    """The certificate and key of the site's own authority, in PEM."""

    def without_tokens(self) -> dict[str, Any]:
        """Returns what goes into a backup. The tokens are left out, and the next start issues new ones."""
        return self.model_dump(mode="json", include={"virtual", "jobs_dir"}) | {
            "node_tokens": dict.fromkeys(self.node_tokens, "")
        }


def load_state(folder: Path) -> LauncherState:
    path = folder / STATE_FILE
    return LauncherState.model_validate_json(path.read_bytes()) if path.exists() else LauncherState()


def own_account() -> str | None:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return None


def prepare(
    folder: Path, database_url: str, options: Options, site: SiteFile | None
) -> tuple[LauncherState, dict[str, LocalNode]]:
    """Migrates and seeds the database, and issues tokens.

    Returns the launcher's state, and the nodes to start agents for.
    """
    path, state = folder / STATE_FILE, load_state(folder)
    # A host whose GPUs have all gone missing still gets its agent, which is what repairs it.
    had_gpus = bool(state.node_tokens) and not state.virtual and (folder / "agents" / _own_name()).exists()
    has_gpus = not options.virtual and (had_gpus or _has_gpus())
    state.virtual = [] if has_gpus else options.virtual or state.virtual
    state.jobs_dir = options.jobs_dir or state.jobs_dir
    database = Database(database_url)
    if backup := migrate(database, folder / "backups"):
        say(f"The database was migrated to this release. {backup} holds it as it was.")
    with database.writing() as session:
        if not is_seeded(session):
            seed(session, site or site_for(state.virtual), own_account())
        elif options.site:
            say(f"{folder} already holds a site, so {options.site} was not applied. Use `allot site apply`.")
        if options.has_own_authority and not state.authority:
            _check_no_node_is_cut_off(session, options, state)
            state.authority = new_authority(dt.datetime.now(dt.UTC))
        _let_an_admin_in(session, state, state.authority if options.has_own_authority else None)
        clusters = load_settings(session).cluster_names
        if not options.virtual:  # The site may have dropped a cluster since.
            state.virtual = [layout for layout in state.virtual if layout.cluster in (None, *clusters)]
        nodes = _local_nodes(clusters, state.virtual, has_gpus)
        for name in state.node_tokens.keys() - nodes:
            # A real node whose driver is down may be back soon. Only pretend ones are dropped.
            node = node_with_token(session, state.node_tokens[name])
            if node and (node.hardware or {}).get("virtual"):
                retire_node(session, node, _ACTOR)
        for name, local in nodes.items():
            _let_node_in(session, state, name, local.cluster)
        write_private(path, state.model_dump_json(indent=2))
    database.close()
    return state, nodes


def _check_no_node_is_cut_off(session: Session, options: Options, state: LauncherState) -> None:
    """Refuses to turn TLS on unasked while other hosts have joined.

    Their jobs would be requeued, since their agents would go on trying plain HTTP or another certificate.
    """
    joined = [row.name for row in session.exec(select(NodeRow).where(IS_PRESENT)) if row.hardware]
    if (others := set(joined) - state.node_tokens.keys()) and not options.tls:
        raise LaunchError(
            f"Beyond loopback the site uses TLS, with an authority that {fold(others)} would not know. Give --tls "
            "once, and run `allot join` there again. Or give --tls-cert or, behind a proxy that adds TLS, --plain-http."
        )


def _let_an_admin_in(session: Session, state: LauncherState, authority: str | None) -> None:
    """Makes sure that the launcher has an admin's token.

    Whoever can read the data folder can do anything anyway, so a revoked token is simply replaced.
    """
    if (known := bearer_of(session, state.admin_token)) and known.user.admin:
        return
    admin = session.exec(select(UserRow).where(UserRow.admin, ~col(UserRow.disabled)).order_by(UserRow.name)).first()
    assert admin is not None
    state.admin_token = tls.with_fingerprint(new_secret(), authority and tls.certificates_in(authority))
    token = add_token(session, admin.name, _ACTOR, state.admin_token)
    journal.audit(session, _ACTOR, "token.issue", f"users/{admin.name}", token=token.id)


def _let_node_in(session: Session, state: LauncherState, name: str, cluster: str) -> None:
    if own := node_with_token(session, state.node_tokens.get(name, "")):
        # This launcher holds the folder's lock, so no earlier agent of it lives, whatever its folder has lost since.
        admit_any_agent(own)
        return
    known = session.get(NodeRow, name)
    if known and not known.removed and name not in state.node_tokens and known.hardware:
        raise LaunchError(f"Node {name} belongs to another agent. Remove it, or start with another --virtual.")
    state.node_tokens[name] = new_secret()
    enrol_node(session, name, known.cluster if known else cluster, state.node_tokens[name], _ACTOR)


def _local_nodes(clusters: list[str], virtual: list[Layout], has_gpus: bool) -> dict[str, LocalNode]:
    if virtual:
        return virtual_nodes(virtual, clusters)
    if has_gpus:
        return {_own_name(): LocalNode(clusters[0])}
    say("No NVIDIA GPU was found on this machine. To try Allot with pretend ones: allot up --virtual 2x8")
    return {}


def _own_name() -> str:
    return node_name(socket.gethostname().partition(".")[0])


def _has_gpus() -> bool:
    try:
        pynvml.nvmlInit()
        try:
            return bool(pynvml.nvmlDeviceGetCount())
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return False
