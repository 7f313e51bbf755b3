"""Lays the budget tree out as Slurm's associations: the root, each account, and each user in an account."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from allot.cli.slurm.reports.selection import user_names
from allot_protocol.views.slurm_reports import Association, Associations

ROOT = "root"


class Entry(NamedTuple):
    """One association. `user` is empty in that of the account itself."""

    id: int
    account: Association
    user: str
    parent: "Entry | None"
    share_of_parent: float

    @property
    def lineage(self) -> "list[Entry]":
        """The entries above it, the nearest first."""
        return [self.parent, *self.parent.lineage] if self.parent else []

    @property
    def used(self) -> float:
        return self.account.used_by.get(self.user, 0) if self.user else self.account.used

    @property
    def share(self) -> str:
        """The users of an account have equal shares."""
        return "1" if self.user else f"{self.account.share:.10g}"


def entries_of(site: Associations) -> list[Entry]:
    """Return all associations, depth first."""
    children: defaultdict[str, list[Association]] = defaultdict(list)
    for account in site.accounts:
        children[account.budget.rpartition("/")[0]].append(account)
    used = sum(account.used for account in children[""])
    root = Association(account=ROOT, budget="", share=1, cap=None, users=[], coordinators=[], used=used)
    entries = [Entry(1, root, "", None, 0)]

    def add_below(parent: Entry) -> None:
        account = parent.account
        for user in account.users:
            entries.append(Entry(len(entries) + 1, account, user, parent, 1 / len(account.users)))
        all_shares = sum(child.share for child in children[account.budget]) or 1
        for child in children[account.budget]:
            entries.append(entry := Entry(len(entries) + 1, child, "", parent, child.share / all_shares))
            add_below(entry)

    add_below(entries[0])
    return entries


def users_named(site: Associations, written: Iterable[str]) -> Iterator[str]:
    """Yield the users whom some names stand for. One's own login stands for oneself, unless it is another's."""
    known = {user.name: user.user for user in site.users} | {user.user: user.user for user in site.users}
    login = user_names([str(os.getuid())])[0]
    return (known.get(name) or (site.me if name == login else name) for name in user_names(written))


def is_among(account: Association, names: Iterable[str]) -> bool:
    return not {account.account.lower(), account.budget.lower()}.isdisjoint(map(str.lower, names))
