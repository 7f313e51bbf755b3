"""Converts Slurm's accounts, as `sacctmgr dump` writes them, into a budget tree and a `slurm:` section."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from allot_core.api.units import listed
from allot_protocol.files.text_files import FileError, read_text
from allot_protocol.settings.slurm import USUAL_QOS

_ROOT = "root"
_ENTRY = re.compile(r"(cluster|parent|account|user|qos)\s*-\s*(?:'([^']*)'|\"([^\"]*)\"|([^:]*))(.*)", re.IGNORECASE)
_OPTION = re.compile(r":\s*(\w+)\s*=\s*('[^']*'|\"[^\"]*\"|[^:]*)")


@dataclass
class _Account:
    share: int = 1
    cap: int | None = None
    children: list[str] = field(default_factory=list)
    user_shares: dict[str, int] = field(default_factory=dict)


class Accounts:
    """Holds Slurm's tree of accounts. It ignores the case of an account's name, as Slurm does."""

    def __init__(self) -> None:
        self._accounts = {_ROOT: _Account()}
        self._cluster: str | None = None
        self._default_accounts: dict[str, str] = {}
        self._is_free: dict[str, bool] = {}
        """Says of each QOS whether its jobs count as no use."""
        self.notes: list[str] = []

    def read(self, path: Path) -> None:
        parent = _ROOT
        for number, line in enumerate(read_text(path).splitlines(), 1):
            # sacctmgr prints each line with its own name in front, and some people save that.
            if not (line := line.strip().removeprefix("sacctmgr:").strip()) or line.startswith("#"):
                continue
            if not (entry := _ENTRY.fullmatch(line)):
                raise FileError(f"{path}, line {number}: this is not from `sacctmgr dump CLUSTER file=FILE`.")
            kind, name = entry[1].lower(), (entry[2] or entry[3] or entry[4] or "").strip()
            options = {key.lower(): value.strip().strip("'\"") for key, value in _OPTION.findall(entry[5])}
            if kind == "parent" and (parent := name.lower()) not in self._accounts:
                raise FileError(f"{path}, line {number}: no earlier line makes the account {name!r}. Dump it again.")
            self._take(kind, name, parent, options)

    def _take(self, kind: str, name: str, parent: str, options: dict[str, str]) -> None:
        written = next((options[key] for key in ("fairshare", "share", "shares") if key in options), "")
        share = int(written) if re.fullmatch("[0-9]{1,9}", written) else None
        for qos in re.findall(r"[^,+\s]+", f"{options.get('qos', '')},{options.get('defaultqos', '')}".lower()):
            self._is_free.setdefault(qos.removeprefix("-"), False)
        if kind == "cluster":
            self._cluster = as_name(name)
        elif kind == "qos":
            self._is_free[name.lower()] = bool(re.fullmatch(r"0+\.?0*", options.get("usagefactor", "")))
        elif kind == "account" and name.lower() not in self._accounts:
            self._add(name.lower(), parent, 1 if share is None else share)
            self.notes += [f"Account {name} has no share of its own, and gets 1."] if share is None else []
            if gpus := re.search(r"(?:^|,)gres/gpu=([0-9]{1,9})(?:,|$)", options.get("grptres", "").lower()):
                self._accounts[name.lower()].cap = int(gpus[1])
        elif kind == "user":
            self._accounts[parent].user_shares[name] = 1 if share is None else share
            self._default_accounts[name] = options.get("defaultaccount", self._default_accounts.get(name, "")).lower()

    @property
    def associations(self) -> list[tuple[str, str]]:
        """Each account with each of its users, except for the user root that Slurm puts in the account root."""
        pairs = ((name, user) for name, account in self._accounts.items() for user in account.user_shares)
        return [pair for pair in pairs if pair != (_ROOT, _ROOT)]

    def as_settings(self, leaves: dict[str, str], used_qos: Iterable[str] = ()) -> dict[str, Any]:
        """Returns the `slurm:` section for the leaves that `as_budgets` gave, and the classes that it names."""
        accounts = {name: path for name, path in leaves.items() if as_name(name) == name}
        memberships = Counter(user for _, user in self.associations)
        defaults = self._default_accounts.items()
        is_free = dict.fromkeys(filter(None, map(str.lower, used_qos)), False) | self._is_free
        qos = {name: name if free else None for name, free in sorted(is_free.items()) if as_name(name) == name}
        if plain := [name for name, job_class in qos.items() if job_class is None and name != USUAL_QOS]:
            self.notes.append(f"These QOS change nothing until `slurm.qos` gives them a class: {listed(plain)}.")
        slurm = {
            "accounts": accounts,
            "default_accounts": {
                as_name(user): it for user, it in defaults if memberships[user] > 1 and it in accounts
            },
            "qos": {name: job_class for name, job_class in qos.items() if job_class or name != USUAL_QOS},
        }
        classes = {name: {"min_runtime": "0"} for name in filter(None, qos.values())}
        return {"classes": classes, "slurm": ({"cluster_name": self._cluster} if self._cluster else {}) | slurm}

    def as_budgets(
        self, charged: Iterable[tuple[str, str]], *, with_caps: bool = False
    ) -> tuple[list[dict[str, Any]], dict[str, str]]:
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
        return self._below(_ROOT, "", users, leaves, with_caps), leaves

    def _add(self, name: str, parent: str, share: int) -> None:
        self._accounts[name] = _Account(share)
        self._accounts[parent].children.append(name)

    def _below(
        self, parent: str, above: str, users: dict[str, set[str]], leaves: dict[str, str], with_caps: bool
    ) -> list[dict[str, Any]]:
        own = self._accounts[parent]
        budgets: list[dict[str, Any]] = []
        for account in [*own.children, *([parent] if parent in users else [])]:
            name, entry = unused_name(as_name(account), budgets), self._accounts[account]
            budget: dict[str, Any] = {"name": name, "share": entry.share}
            if account == parent:
                budget["share"] = sum(entry.user_shares.values()) or 1
                self.notes.append(f"Account {account} has jobs and children, so its jobs go to a leaf, {above}{name}.")
            elif with_caps and entry.cap is not None:
                budget["cap"] = entry.cap
            if entry.children and account != parent:
                budget["children"] = self._below(account, f"{above}{name}/", users, leaves, with_caps)
            else:
                leaves[account] = above + name
                budget["members"] = sorted({as_name(user) for user in (*entry.user_shares, *users.get(account, ()))})
            budgets.append(budget)
        return budgets


def as_name(text: str) -> str:
    """Turns a name from Slurm into one that is valid for a budget or a person."""
    return re.sub(r"^[\W_]+", "", re.sub(r"[^\w.+@-]", "-", text))[:60] or "unnamed"


def unused_name(name: str, siblings: list[dict[str, Any]]) -> str:
    """Returns the name, with a number after it if one of the siblings has it already."""
    taken = {sibling["name"].casefold() for sibling in siblings}
    choices = (name if number == 1 else f"{name}-{number}" for number in range(1, len(taken) + 2))
    return next(choice for choice in choices if choice.casefold() not in taken)
