"""Translates between the site's users and the names that Slurm's commands show, which are Unix accounts."""

from collections import Counter
from collections.abc import Iterable

from sqlmodel import Session, select

from allot_store.db import Prepared
from allot_store.tables import UserRow

_ACCOUNTS = Prepared(select(UserRow.name, UserRow.account))


class Users:
    """All users of the site, as one of them asks about them."""

    def __init__(self, session: Session, caller: str) -> None:
        self._caller = caller
        self._accounts: dict[str, str | None] = dict(_ACCOUNTS.rows(session.connection()))
        self._sharers = Counter(self._accounts.values())

    def shown(self, name: str) -> str:
        """Returns a user's Unix account, unless that would not tell them from another user."""
        account = self._accounts.get(name)
        return account if account and self._sharers[account] == 1 and account not in self._accounts else name

    def find(self, written: Iterable[str], login: str | None) -> tuple[set[str], list[str]]:
        """Returns the users whom some names or accounts stand for, and those that stand for nobody.

        An account that the caller shares with others stands for the caller alone, so that `scancel -u $USER` is safe.
        """
        found, unknown = set[str](), []
        for each in written:
            if each in self._accounts and self._accounts[self._caller] != each:
                found.add(each)
            elif self._accounts[self._caller] == each or (each == login and not self._sharers[each]):
                found.add(self._caller)
            elif self._sharers[each]:
                found.update(name for name, account in self._accounts.items() if account == each)
            else:
                unknown.append(each)
        return found, unknown
