"""Converts Slurm's accounts, as `sacctmgr dump` writes them, into a budget tree."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from allot_protocol.files.text_files import FileError, read_text

_ROOT = "root"
_ENTRY = re.compile(r"(cluster|parent|account|user)\s*-\s*(?:'([^']*)'|\"([^\"]*)\"|([^:]*))(.*)", re.IGNORECASE)


@dataclass
class _Account:
    share: int = 1
    children: list[str] = field(default_factory=list)
    user_shares: dict[str, int] = field(default_factory=dict)


class Accounts:
    """Holds Slurm's tree of accounts. It ignores the case of an account's name, as Slurm does."""

    def __init__(self) -> None:
        self._accounts = {_ROOT: _Account()}
        self.notes: list[str] = []

    def read(self, path: Path) -> None:
        parent = _ROOT
        for number, line in enumerate(read_text(path).splitlines(), 1):
            if not line.strip() or line.lstrip().startswith("#") or line.lower().startswith("qos"):
                continue
            if not (entry := _ENTRY.fullmatch(line.strip())):
                raise FileError(f"{path}, line {number}: this is not from `sacctmgr dump CLUSTER file=FILE`.")
            kind, name = entry[1].lower(), (entry[2] or entry[3] or entry[4] or "").strip()
            share = re.search(r":(?:fairshare|shares?)='?([0-9]{1,9})\b(?![0-9])", entry[5], re.IGNORECASE)
            if kind == "parent" and (parent := name.lower()) not in self._accounts:
                raise FileError(f"{path}, line {number}: no earlier line makes the account {name!r}. Dump it again.")
            if kind == "account" and name.lower() not in self._accounts:
                self._add(name.lower(), parent, int(share[1]) if share else 1)
                self.notes += [] if share else [f"Account {name} has no share of its own, and gets 1."]
            elif kind == "user":
                self._accounts[parent].user_shares[name] = int(share[1]) if share else 1

    def as_budgets(self, charged: Iterable[tuple[str, str]]) -> tuple[list[dict[str, Any]], dict[str, str]]:
        """Takes each job's account and user, and returns the budget tree and the leaf of each account that has jobs."""
        users: dict[str, set[str]] = {}
        for account, user in charged:
            users.setdefault(account.lower(), set()).add(user)
        unknown = sorted(users.keys() - self._accounts.keys())
        if unknown and len(self._accounts) > 1:
            self.notes.append(f"Not in the dump, so put at the top with a share of 1: {', '.join(unknown)}.")
        for account in unknown:
            self._add(account, _ROOT, 1)
        leaves: dict[str, str] = {}
        return self._below(_ROOT, "", users, leaves), leaves

    def _add(self, name: str, parent: str, share: int) -> None:
        self._accounts[name] = _Account(share)
        self._accounts[parent].children.append(name)

    def _below(
        self, parent: str, above: str, users: dict[str, set[str]], leaves: dict[str, str]
    ) -> list[dict[str, Any]]:
        own = self._accounts[parent]
        budgets: list[dict[str, Any]] = []
        for account in [*own.children, *([parent] if parent in users else [])]:
            name, entry = _unused(as_name(account), budgets), self._accounts[account]
            budget: dict[str, Any] = {"name": name, "share": entry.share}
            if account == parent:
                budget["share"] = sum(entry.user_shares.values()) or 1
                self.notes.append(f"Account {account} has jobs and children, so its jobs go to a leaf, {above}{name}.")
            if entry.children and account != parent:
                budget["children"] = self._below(account, f"{above}{name}/", users, leaves)
            else:
                leaves[account] = above + name
                budget["members"] = sorted({as_name(user) for user in (*entry.user_shares, *users.get(account, ()))})
            budgets.append(budget)
        return budgets


def as_name(text: str) -> str:
    """Turns a name from Slurm into one that is valid for a budget or a person."""
    return re.sub(r"^[\W_]+", "", re.sub(r"[^\w.+@-]", "-", text))[:60] or "unnamed"


def _unused(name: str, siblings: list[dict[str, Any]]) -> str:
    taken = {sibling["name"].casefold() for sibling in siblings}
    choices = (name if number == 1 else f"{name}-{number}" for number in range(1, len(taken) + 2))
    return next(choice for choice in choices if choice.casefold() not in taken)
