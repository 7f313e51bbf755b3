"""What a route needs: the service's connections, and who is asking."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated

import redis
from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlmodel import Session

from allot_api.budget_service import BudgetService
from allot_api.log_store import LogStore
from allot_protocol import units
from allot_protocol.problems import ProblemError
from allot_store import journal
from allot_store.database import Database
from allot_store.identity import node_with_token, user_with_token
from allot_store.tables.api import NodeRow, UserRow


@dataclass
class Context:
    database: Database
    redis: redis.Redis
    budgets: BudgetService
    logs: LogStore
    agent_redis_url: str
    started_at: int = field(default_factory=units.now)

    @contextmanager
    def writing_news(self) -> Iterator[Session]:
        """A transaction that posts to the outbox. The scheduler is rung once it has committed."""
        with self.database.writing() as session:
            yield session
        journal.ring(self.redis)


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _token(
    credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> str:
    if credentials is None:
        raise ProblemError(401, "This route needs a token.", "Send it as `Authorization: Bearer TOKEN`.")
    return credentials.credentials


Services = Annotated[Context, Depends(_context)]
_Token = Annotated[str, Depends(_token)]


def _person(services: Services, token: _Token) -> UserRow:
    with services.database.reading() as session:
        user = user_with_token(session, token)
    if user is None:
        raise ProblemError(401, "The token is unknown or revoked, or its user is disabled.", "Ask an admin.")
    return user


Person = Annotated[UserRow, Depends(_person)]


async def _admin(person: Person) -> UserRow:
    if not person.admin:
        raise ProblemError(403, "Only an admin may do this.", "Ask one; `allot users` lists them.")
    return person


def _node(services: Services, token: _Token) -> NodeRow:
    with services.database.reading() as session:
        node = node_with_token(session, token)
    if node is None:
        raise ProblemError(401, "The token belongs to no node.", "An admin makes one with `allot nodes add NAME`.")
    return node


Admin = Annotated[UserRow, Depends(_admin)]
Agent = Annotated[NodeRow, Depends(_node)]
