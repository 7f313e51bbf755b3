"""Errands are short programs that a supervisor starts for heavy work. Like it, they outlive the agent.

They begin with the agent's rights, and touch a job's files only as its account. All that they need is imported before
then, since that account may be unable to read this Python.
"""

import sys

# httpx's own command line is optional, and half of the time that it takes to import.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
