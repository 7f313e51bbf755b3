"""What a route needs: the service's connections, and who is asking."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import redis
from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlmodel import Session

from allot_api.budget_service import BudgetService
from allot_api.catalogue import Catalogue
from allot_api.intake import Intake
from allot_api.log_store import LogStore
from allot_api.submission import Registrar
from allot_api.turns import Turns
from allot_protocol import units
from allot_protocol.problems import ProblemError
from allot_store.database import Database
from allot_store.identity import digest, node_with_token, unknown_token, user_with_token
from allot_store.journal import Bell
from allot_store.tables.api import NodeRow, UserRow


class Context:
    def __init__(
        self, database: Database, connection: redis.Redis, budgets: BudgetService, logs: LogStore, agent_redis_url: str
    ) -> None:
        self.database, self.redis, self.budgets, self.logs = database, connection, budgets, logs
        self.agent_redis_url, self.started_at = agent_redis_url, units.now()
        self.catalogue, self.turns, self._bell = Catalogue(), Turns(), Bell(connection)
        self.intake = Intake(database, Registrar(self.catalogue), self._bell)

    @contextmanager
    def writing_news(self) -> Iterator[Session]:
        """A transaction that posts to the outbox. The scheduler is rung once it has committed."""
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


def person_with(services: Services, token: Bearer) -> UserRow:
    with services.database.reading() as session:
        user = user_with_token(session, token)
    if user is None:
        services.turns.people.pop(digest(token), None)
        raise unknown_token()
    services.turns.people[digest(token)] = user.name
    return user


async def _known_token(request: Request, credentials: _Credentials) -> str:
    # Not by `Depends`, which would make this the dearest part of a submission.
    services, token = await _context(request), await _token(credentials)
    if digest(token) not in services.turns.people:
        await run_in_threadpool(person_with, services, token)
    return token


Person = Annotated[UserRow, Depends(person_with)]
KnownToken = Annotated[str, Depends(_known_token)]
"""A person's token that was valid once. The route must check it again, in a transaction that it needs anyway."""


def as_admin(person: UserRow) -> UserRow:
    if not person.admin:
        raise ProblemError(403, "Only an admin may do this.", "Ask one; `allot users` lists them.")
    return person


async def _admin(person: Person) -> UserRow:
    return as_admin(person)


def _node(services: Services, token: Bearer) -> NodeRow:
    with services.database.reading() as session:
        node = node_with_token(session, token)
    if node is None:
        raise ProblemError(401, "The token belongs to no node.", "An admin makes one with `allot nodes add NAME`.")
    return node


Admin = Annotated[UserRow, Depends(_admin)]
Agent = Annotated[NodeRow, Depends(_node)]
