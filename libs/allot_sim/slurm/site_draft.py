"""Drafts the site.yaml of a live site that takes over from Slurm."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from allot_protocol.base.problems import faults
from allot_protocol.files.text_files import FileError
from allot_protocol.settings.site import SiteFile
from allot_sim.slurm.accounts import Accounts
from allot_sim.slurm.sinfo import COMMAND, Hardware, read_sinfo


class SiteDraft(NamedTuple):
    """Holds the contents of a site.yaml, and sentences that say what was assumed."""

    written: dict[str, Any]
    notes: list[str]


def draft_site(dump: Path, sinfo: Path | None) -> SiteDraft:
    """Drafts budgets and the `slurm:` section from a `sacctmgr dump`, and clusters from what `sinfo` has printed."""
    accounts = Accounts()
    accounts.read(dump)
    budgets, leaves = accounts.as_budgets(accounts.associations, with_caps=True)
    if not budgets:
        raise FileError(f"{dump} has no account. Make it with `sacctmgr dump CLUSTER file=FILE`.")
    without_nodes = f"There is one cluster, and no partition is mapped. --sinfo takes the output of: {COMMAND}"
    hardware = read_sinfo(sinfo) if sinfo else Hardware([{"name": "main"}], {}, [without_nodes])
    names = accounts.as_settings(leaves)
    drafted = names | {"clusters": hardware.clusters, "budgets": budgets, "slurm": names["slurm"] | hardware.slurm}
    try:
        site = SiteFile.model_validate(drafted)
    except ValidationError as error:
        fault = faults(error.errors())[0]
        raise FileError(f"These files make no valid site.yaml. {fault.sentence} {fault.remedy}") from None
    limits = "Shares are the accounts' Fairshare, and caps the GPUs of their GrpTRES. No other limit is taken over."
    written = site.as_written() | {"budgets": [budget.as_written() for budget in site.budgets]}
    return SiteDraft(written, [limits, *accounts.notes, *hardware.notes])
