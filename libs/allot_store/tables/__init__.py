"""Each table has one writer, which names its module here. Any service may read.

Times are milliseconds since 1970. A change to a table needs a migration.
"""

# Foreign keys cross these modules, so none is complete without the others.
from allot_store.tables import api, budget, shared, recovery, scheduler

__all__ = ["api", "budget", "journals", "recovery", "scheduler"]
