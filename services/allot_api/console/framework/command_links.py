"""Replaces the CLI commands and flags that the services' messages name with links to the pages that do the same."""

import re
from collections.abc import Callable
from urllib.parse import quote

from markupsafe import Markup

_PEOPLE, _NODES = '<a href="/people">People</a>', '<a href="/nodes">Nodes</a>'
_HISTORY, _BOOKINGS = '<a href="/history">History</a>', '<a href="/bookings">Bookings</a>'
_JOB, _NODE = '<a href="/jobs/{0}">its page</a>', '<a href="/nodes/{0}">its page</a>'
_PERSON, _OWN = '<a href="/people/{0}">their page</a>', '<a href="/people/{me}#secrets">Your page</a>'

# In a command, NAME stands for any one word, which the offer has as {0}.
_REPLACEMENTS = {
    "`allot why NAME`": '<a href="/jobs/{0}">the job\'s page</a>',
    "`allot release NAME`": f"Release on {_JOB}",
    "`allot cancel NAME`": f"Cancel on {_JOB}",
    "`allot retry NAME`": f"Retry on {_JOB}",
    "`allot change NAME`": f'"Change it" on {_JOB}',
    "`allot change NAME --min-runtime`": f'"Change it" on {_JOB}',
    "`allot jobs`": '<a href="/jobs?owner={me}">Jobs</a>',
    "use `allot cancel`": 'cancel their jobs under <a href="/jobs">Jobs</a>',
    "`allot groups`": '<a href="/jobs?owner={me}">Jobs</a>',
    "`allot jobs --group NAME`": '<a href="/jobs?group={0}">the group\'s page</a>',
    "`allot cancel --group NAME`": 'Cancel on <a href="/jobs?group={0}">the group\'s page</a>',
    ", and --force all of it": ", and all of it if you break protection",
    "with --force": "with the box ticked that breaks protection",
    "with --new-env, or submit it anew": 'by "Run again"',
    "add --after-end NAME": 'wait until <a href="/jobs/{0}">it</a> has ended',
    "with --cluster NAME": "with {0} as its cluster",
    "with --region NAME": "with {0} as its region",
    "with --workdir": "in a folder that the nodes have",
    "`allot secrets`": _OWN,
    "`allot secrets set NAME`": _OWN,
    "Use `allot users set NAME --account ACCOUNT` and `allot tokens add --user NAME`": (
        f"Set their account and make a token on {_PERSON}"
    ),
    "with `allot users set NAME --account ACCOUNT`": 'on <a href="/people/{0}">this page</a>',
    "with `allot users set NAME`": f"on {_PERSON}",
    ": `allot users set NAME --enable`": f", on {_PERSON}",
    "with `allot users add`": f"under {_PEOPLE}",
    "`allot users`": _PEOPLE,
    "`allot tokens`": "the person's page",
    "`allot budgets`": '<a href="/budgets">Budgets</a>',
    "`allot budgets export` lists them": f"{_PEOPLE} lists them",
    "`allot budgets export`": 'its row under <a href="/budgets">Budgets</a>',
    "`allot budgets history`": _HISTORY,
    "`allot budgets dated`": _HISTORY,
    "`allot budgets revert NAME`": 'Revert in <a href="/history#version-{0}">the history</a>',
    "`allot budgets requests`": '<a href="/requests">Requests</a>',
    "use `allot budgets ask`": '<a href="/requests#ask">ask for more time</a>',
    ": --move-jobs NAME, or `move_jobs` in the API": ", by choosing a leaf for them",
    ": with --yes, or `accept_cuts` in the API": ", by ticking the box",
    "with `allot bookings cancel NAME` or `allot service stop NAME`": f"under {_BOOKINGS}",
    "`allot service stop`": f"Stop under {_BOOKINGS}",
    "`allot clusters`": _NODES,
    "`allot nodes`": _NODES,
    "`allot maintenance`": _NODES,
    "with `allot maintenance cancel NAME`": f"under {_NODES}",
    ": `allot nodes drain NAME`": f", on {_NODE}",
    "run `allot nodes resume NAME`": f"resume it on {_NODE}",
    "`allot nodes repair NAME`": f"Verify on {_NODE}",
    "or `allot nodes resume`": f"or they are resumed under {_NODES}",
    "use `allot nodes repair`": f"verify each on its page under {_NODES}",
}
_WORD = r"(\w(?:[\w.+@/=-]*[\w+@-])?)"
_FIRST_LETTER = re.compile("^((?:<a [^>]*>)?)([a-z])")
_PATTERNS = {re.compile(re.escape(command).replace("NAME", _WORD)): offer for command, offer in _REPLACEMENTS.items()}


def link_commands(text: str, reader: str, otherwise: Callable[[str], Markup]) -> Markup:
    """Returns the text with a link in place of each command. `otherwise` marks up the text between them."""
    patterns = _PATTERNS if "`allot " in text or " --" in text else {}
    parts, end = [], 0
    for found in sorted((each for pattern in patterns for each in pattern.finditer(text)), key=re.Match.start):
        if found.start() >= end:
            offer = _PATTERNS[found.re]
            if not found.start() or text.endswith((". ", "? "), 0, found.start()):
                offer = _FIRST_LETTER.sub(lambda first: first[1] + first[2].upper(), offer)
            parts += [otherwise(text[end : found.start()]), Markup(offer).format(*found.groups(), me=quote(reader))]
            end = found.end()
    return Markup().join([*parts, otherwise(text[end:])])
