"""The client's methods that complete a job's spec on the submitting machine."""

import abc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from allot.errors import AllotError
from allot.transport.encoding import as_json
from allot.transport.link import Link
from allot_protocol.views.users import Me

if TYPE_CHECKING:
    from allot.option_types import JobOptions
    from allot.snapshots.taking import Progress


class SpecMethods(abc.ABC):
    """Knows who the user is, and uploads what a job needs from this machine."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        patience: float | None = None,
        on_retry: Callable[[AllotError], None] | None = None,
        on_warning: Callable[[str], None] | None = None,
    ) -> None:
        """Find the site in the arguments, or else in ALLOT_URL and ALLOT_TOKEN, or else in what `allot login` saved.

        While the site is busy or away, a request is tried again for `patience` seconds: ALLOT_PATIENCE, or else 30.
        `on_retry` is told the first time that a request is. `on_warning` gets what a submitter should know, which
        otherwise goes to the logger `allot`.
        """
        self._link, self._warn = self._link_class()(url, token, patience, on_retry), on_warning or _log
        self._submitter: Me | None = None

    @abc.abstractmethod
    def _link_class(self) -> type[Link]:
        """Return the kind of link over which this client reaches its site."""

    async def me(self) -> Me:
        """Return the user whom the token belongs to, with their role and budgets."""
        return await self._link.call(Me, "GET", "/me")

    async def prepare_spec(
        self, spec: dict[str, Any], *, dry_run: bool = False, progress: "Progress | None" = None
    ) -> dict[str, Any]:
        """Make a spec ready for `submit_spec`.

        A `snapshot` that is a `Path` is packed and uploaded, or with `dry_run` only checked. `inherited_env` is left
        out, with a warning, if the site cannot keep it.
        """
        from allot.submitting import with_environment_for

        if spec.get("inherited_env"):
            # Asked once, since a program may submit thousands of jobs.
            self._submitter = self._submitter or await self.me()
            spec = with_environment_for(spec, self._submitter, self._warn)
        if not isinstance(folder := spec.get("snapshot"), Path):
            return spec
        from allot.snapshots.taking import take_snapshot

        taken = await self._link.run_blocking(
            lambda link: take_snapshot(link, folder, spec, self._warn, progress or (lambda *_: None), is_dry=dry_run)
        )
        return spec | {"snapshot": vars(taken)}

    async def _spec(self, command: Sequence[str], options: "JobOptions", *, dry_run: bool = False) -> dict[str, Any]:
        from allot.options import over_project_defaults
        from allot.submitting import environment_of_this_python

        given = as_json({"command": command, **options})
        is_clean = given.pop("clean_env", False)
        spec = over_project_defaults(given)
        if spec.get("workdir") == ".":
            spec["workdir"] = str(Path.cwd())
        if not (is_clean or spec.get("image")):
            spec["inherited_env"] = environment_of_this_python()
        if folder := spec.get("snapshot"):
            if not isinstance(folder, str):
                raise AllotError(f"snapshot={folder!r} is not a folder. Give one, as in snapshot='.'.")
            spec["snapshot"] = Path(folder)
        return await self.prepare_spec(spec, dry_run=dry_run)


def _log(warning: str) -> None:
    import logging

    logging.getLogger("allot").warning(warning)
