"""What each budget holds and waits for in one cluster. The preemption indexes are computed from this alone."""

from collections import defaultdict
from collections.abc import Callable

from allot_core.base.policy import Policy
from allot_core.fairshare.standings import FairShare
from allot_core.model.budgets import BudgetTree, Tally
from allot_core.state.holdings import Holdings
from allot_core.state.queue import Backlog, Line, LineKey


class Allocations:
    """The part of a cluster's state that is kept by budget. `Cluster` adds the nodes, and keeps all of it current."""

    def __init__(self, policy: Policy, tree: BudgetTree, on_change: Callable[[str | None], None]) -> None:
        """`on_change` is called with each leaf whose use changes, or with None when that of any may have."""
        self.policy, self.tree = policy, tree
        self.fair_share = FairShare(policy, tree, on_change)
        self.share_in_gpus: dict[str, float] = {}
        """Each budget's share of the cluster at this hour."""
        self.lines: dict[str | None, dict[LineKey, Line]] = {}
        """The lines of queued jobs, by leaf. Those of free jobs are under None."""
        self.queued: defaultdict[str, Backlog] = defaultdict(Backlog)
        self.holdings: defaultdict[str | None, Holdings] = defaultdict(Holdings)
        """The running attempts, by leaf. Those of free jobs are under None."""
        self.charged, self.charged_preemptible = Tally(tree), Tally(tree)
        """GPU maps of the running attempts under each budget: of all of them, and of the preemptible ones."""
        self.held = Tally(tree)
        """The number of GPUs under each budget that running attempts hold or that are firmly promised."""
