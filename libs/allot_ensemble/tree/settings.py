"""Holds what a user chooses for a whole ensemble."""

from msgspec import Struct

from allot_ensemble.errors import EnsembleError
from allot_ensemble.tree.policies import load_order, load_routing

FAN_OUT = 32


class Settings(Struct, frozen=True, omit_defaults=True):
    """Names an ensemble's policies, and gives the shape of its tree."""

    order: str = "fifo"
    routing: str = "least-loaded"
    steal: bool = True
    fan_out: int = FAN_OUT
    depth: int | None = None
    """The number of levels below the root, where 1 is flat. With None it follows from `fan_out`."""

    def check(self) -> None:
        if self.fan_out < 2:
            raise EnsembleError(f"The fan-out is {self.fan_out}. Give 2 or more.")
        if self.depth is not None and self.depth < 1:
            raise EnsembleError(f"The depth is {self.depth}. Give 1, which is flat, or more.")
        load_order(self.order)
        load_routing(self.routing)
