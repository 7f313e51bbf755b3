"""Gives each route its dependencies: the service's connections and caches, and the caller's identity."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, NamedTuple

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlmodel import Session

from allot_api.admission.dry_run_queue import MOST_WAITING_FOR_ADVICE, DryRunQueue
from allot_api.admission.group_commit import GroupCommitter
from allot_api.admission.references import References
from allot_api.admission.submission import SubmissionWriter
from allot_api.infra.budget_service import BudgetService
from allot_api.infra.relay import Relay
from allot_api.infra.request_queue import RequestQueues
from allot_api.infra.scopes import check_reach, check_scope, within_scope
from allot_api.infra.site_cache import SiteCache
from allot_api.infra.vault import Vault
from allot_api.storage.stores import Stores
from allot_protocol.base import tls, units
from allot_protocol.base.problems import ProblemError
from allot_protocol.wire import streams
from allot_store.blobs import BlobStore
from allot_store.db import Database, DatabaseAwayError
from allot_store.journal import SchedulerBell
from allot_store.repositories import (
    RevocationCopier,
    SignedIn,
    bearer_by_digest,
    bearer_of,
    digest,
    new_secret,
    node_with_token,
    unknown_token,
)
from allot_store.tables import NodeRow, UserRow


class Setup(NamedTuple):
    """The settings that the API is started with."""

    redis_url: str
    agent_redis_url: str
    blobs: BlobStore
    secrets_key: str | None
    authority: str | None = None
    """The certificate of the site's own authority, if it has one."""


class Context:
    """The connections, caches and queues that all requests to one API process share."""

    def __init__(self, database: Database, budgets: BudgetService, setup: Setup) -> None:
        self.database, self.budgets, self.started_at = database, budgets, units.now()
        self.redis, self.relay = streams.connect(setup.redis_url), Relay(setup.redis_url)
        self.agent_redis_url, self.vault = setup.agent_redis_url, Vault(setup.secrets_key)
        self.authority = setup.authority
        self.blobs, self.revocations = setup.blobs, RevocationCopier(database, setup.blobs)
        self.site_cache, self.queues, self._bell = SiteCache(), RequestQueues(), SchedulerBell(self.redis)
        self.dry_runs = DryRunQueue(database, self.queues)
        self.advice = DryRunQueue(database, self.queues, MOST_WAITING_FOR_ADVICE)
        """The queue for `allot why`, which reads less of the site and must not wait for other people's dry runs."""
        self.references = References(self.blobs, self.vault)
        self.submissions = GroupCommitter(database, SubmissionWriter(self.site_cache, self.references), self._bell)

    def stores(self, session: Session) -> Stores:
        return Stores(self.blobs, self.site_cache.inventory(session).settings)

    def new_token(self) -> str:
        """Returns a new token for a client or an agent, which learns from it which authority to trust."""
        return tls.with_fingerprint(new_secret(), self.authority)

    def is_still_valid(self, token_digest: str) -> bool:
        """Checks the token of a connection that stays open.

        An outage of the database counts as valid, so it ends none.
        """
        with suppress(DatabaseAwayError), self.database.reading() as session:
            return bearer_by_digest(session, token_digest) is not None
        return True

    @contextmanager
    def writing_with_outbox(self) -> Iterator[Session]:
        """Opens a transaction that posts to the outbox, and wakes the scheduler once it has committed."""
        with self.database.writing() as session:
            yield session
        self._bell.ring()


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def _token(credentials: _Credentials) -> str:
    if credentials is None:
        raise ProblemError(401, "This route needs a token.", "Send it as `Authorization: Bearer TOKEN`.")
    return credentials.credentials


Services = Annotated[Context, Depends(_context)]
Bearer = Annotated[str, Depends(_token)]


def caller_with(services: Context, token: str, request: str) -> SignedIn:
    """Returns the user and the token's row, or refuses.

    `request` is a method and a path, which the token's scope must allow.
    """
    with services.database.reading() as session:
        if (caller := bearer_of(session, token)) is None:
            services.queues.people.pop(digest(token), None)
            raise unknown_token()
        services.queues.people[digest(token)] = caller.user.name
        check_scope(caller.token.scope, request)
        check_reach(session, caller, request)
        return within_scope(caller, request)


def _caller(services: Services, token: Bearer, request: Request) -> SignedIn:
    return caller_with(services, token, f"{request.method} {request.scope['path']}")


Caller = Annotated[SignedIn, Depends(_caller)]


async def _person(caller: Caller) -> UserRow:
    return caller.user


async def _known_token(request: Request, credentials: _Credentials) -> str:
    # Not by `Depends`, which would make this the dearest part of a submission.
    services, token = await _context(request), await _token(credentials)
    if digest(token) not in services.queues.people:
        await run_in_threadpool(_caller, services, token, request)
    return token


Person = Annotated[UserRow, Depends(_person)]
KnownToken = Annotated[str, Depends(_known_token)]
"""A user's token that was valid once. The route must check it again, in a transaction that it needs anyway."""


def as_admin(person: UserRow) -> UserRow:
    if not person.admin:
        raise ProblemError(403, "Only an admin may do this.", "Ask one; `allot users` lists them.")
    return person


async def _admin(person: Person) -> UserRow:
    return as_admin(person)


def node_with(services: Services, token: Bearer) -> NodeRow:
    """Returns the node that a token belongs to, or refuses."""
    with services.database.reading() as session:
        node = node_with_token(session, token)
    if node is None:
        raise ProblemError(401, "The token belongs to no node.", "An admin makes one with `allot nodes add NAME`.")
    return node


Admin = Annotated[UserRow, Depends(_admin)]
Agent = Annotated[NodeRow, Depends(node_with)]
