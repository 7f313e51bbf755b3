"""Keeps what the health checks must remember across restarts of the agent, in the file health.json."""

import contextlib
from pathlib import Path
from typing import Self

from pydantic import BaseModel, model_validator

from allot_agent.supervisor import files
from allot_core.api.model import XIDS, Cure, GpuHistory, XidAction
from allot_protocol.base.folders import write_private
from allot_protocol.wire.messages import CheckPlan


class HealthFile(BaseModel):
    """Holds the contents of health.json."""

    version: int = 2
    boot: str = ""
    plan: CheckPlan | None = None
    gpus: dict[str, GpuHistory] = {}
    ports: list[str] = []
    """The InfiniBand ports that have been active."""
    kernel_log_read_up_to: int | None = None

    @model_validator(mode="after")
    def _migrated(self) -> Self:
        """Drops the Xids that version 1 kept but ignored, since they may be weeks old and must not stop a job now."""
        if self.version == 1:
            heeded = {48, 62, 64, 74, 79, 95, 119, 120, 140, *(self.plan.xids if self.plan else ())}
            for history in self.gpus.values():
                history.xids = [xid for xid in history.xids if xid in heeded]
            self.version = 2
        return self


class HealthHistory:
    """Loads and saves health.json. If the host has rebooted since it was saved, it forgets what a reboot cures."""

    def __init__(self, data_dir: Path) -> None:
        self._path, self.stored = data_dir / "health.json", HealthFile()
        with contextlib.suppress(OSError, ValueError):
            self.stored = HealthFile.model_validate_json(self._path.read_bytes())
        if self.stored.boot != files.boot_id():
            # A new agent passes over the Xids that came before it, which someone may have cured.
            self.stored.kernel_log_read_up_to = -1 if self.stored.boot else None
            self.stored.boot = files.boot_id()
            self.forget_what_is_cured_by(Cure.REBOOT)

    @property
    def xid_actions(self) -> dict[int, XidAction]:
        """What each Xid calls for: the built-in table, with the operator's changes laid over it."""
        return XIDS | (self.stored.plan.xids if self.stored.plan else {})

    @property
    def unknown_xids(self) -> list[int]:
        """The Xids that the GPUs have reported, and for which no action is known."""
        return sorted({xid for history in self.stored.gpus.values() for xid in history.xids} - self.xid_actions.keys())

    def forget_what_is_cured_by(self, cure: Cure) -> None:
        for history in self.stored.gpus.values():
            history.cure(cure, self.xid_actions)
        self.save()

    def save(self) -> None:
        with contextlib.suppress(OSError):  # A full disk is a fault like another.
            write_private(self._path, self.stored.model_dump_json())
