"""No message sends a browser's reader to the command line for what a page can do."""

import ast
import re
from pathlib import Path

from markupsafe import escape

from allot_api.console.framework.command_links import link_commands

ROOT = Path(__file__).parents[3]
SOURCES = "services/allot_api services/allot_budget services/allot_scheduler libs/allot_store libs/allot_core"
# Only Slurm's commands submit a Slurm job, and its messages name their options.
NEVER_ON_A_PAGE = re.compile(
    r"remedies|doctor|backups|migrations|startup|first_start|worker|schema|database|agents|admission/slurm/"
)
ONLY_IN_A_TERMINAL = re.compile(
    r"allot (attach|exec|session start|login|console|join|up|agent|doctor|restore|backup|site|service start"
    r"|nodes (add|token|remove|rollouts)|users set \S+ --subject)\b[^`]*|another --name"
)


def texts_in(node):
    """Each string but the docstrings, with a 7 for whatever is filled in."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "7" for part in node.values)
        node = ast.List([part for part in node.values if not isinstance(part, ast.Constant)])
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value.replace("{name}", "7")
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child)


def test_every_command_and_flag_in_a_message_has_its_page_unless_it_needs_a_terminal():
    files = [path.relative_to(ROOT) for folder in SOURCES.split() for path in (ROOT / folder).rglob("*.py")]
    shown = [
        link_commands(text, "ann", escape)
        for path in files
        if not NEVER_ON_A_PAGE.search(str(path))
        for text in texts_in(ast.parse((ROOT / path).read_text()))
    ]
    assert sum("<a href" in text for text in shown) > 30
    assert [text for text in shown if re.search(r"\ballot [a-z]| --[a-z]", ONLY_IN_A_TERMINAL.sub("", text))] == []


def test_an_offer_fits_its_sentence_and_the_rest_stays_text():
    assert link_commands("<b> is held. `allot why 5` says why. See `allot why 6`.", "ann", escape) == (
        '&lt;b&gt; is held. <a href="/jobs/5">The job\'s page</a> says why. See <a href="/jobs/6">the job\'s page</a>.'
    )


def test_a_refusal_links_to_the_page_that_mends_it(live, member, visit):
    refused = visit(live.admin).send("/people", "add", name=member.name).text
    assert f'make a token on <a href="/people/{member.name}">their page</a>' in refused
