"""Renders report.html, which is one file that has no script and needs no network."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any
from urllib.parse import quote

from allot_core.api.units import count
from allot_sim.engine.world import History
from allot_sim.reporting import plots
from allot_sim.reporting.headlines import HEADLINES, headlines_of, length
from allot_sim.reporting.metrics import job_timelines, wait_statistics
from allot_sim.scenario.model import Scenario, SimulatedJob

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: white; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem }
h1 { margin-bottom: 0 } h2 { margin: 2.2rem 0 0; font-size: 1.15rem } p { margin: .2rem 0 .6rem; color: #526070 }
svg { width: 100%; height: auto }
.cards { display: grid; grid-template-columns: repeat(auto-fit, minmax(10rem, 1fr)); gap: .7rem; margin-top: 1.2rem }
.cards div { background: #f1f5f9; border-radius: .5rem; padding: .8rem 1rem }
.cards b { display: block; font-size: 1.7rem; line-height: 1.3 } small { color: #526070; font-weight: normal }
table { border-collapse: collapse; width: 100%; margin-top: .6rem; font-variant-numeric: tabular-nums }
th, td { text-align: right; padding: .3rem .6rem; border-bottom: 1px solid #dde3ea }
th:first-child { text-align: left }
"""
_SIZES = (1, 2, 4, 8, 32, 128)


def render_run(name: str, history: History, summary: dict[str, Any]) -> str:
    timelines, about = plots.Timelines(history), _about(history.scenario)
    if summary["never_fit"]:
        about += f" {count(summary['never_fit'], 'job')} could never fit, and count in no other figure."
    cards = "".join(f"<div>{h.name}<b>{h.shown(summary)}</b><small>{h.meaning}</small></div>" for h in HEADLINES[:5])
    by_owed = sorted(summary["budgets"].items(), key=lambda entry: -entry[1]["owed_gpu_hours"])
    delivered = {leaf: (b["owed_gpu_hours"], min(b["used_gpu_hours"], b["owed_gpu_hours"])) for leaf, b in by_owed}
    by_size = {
        size: figures for (_, size), figures in wait_statistics(history, job_timelines(history), _size_of).items()
    }
    return _page(
        f"Simulation: {name}",
        f'<p>{about}</p><div class="cards">{cards}</div>',
        _section("Occupancy", "Who held the GPUs.", plots.svg(4, timelines.occupancy)),
        _section(
            "Delivered against owed",
            "A budget is owed its share for as long as it asks for that much. Time beyond that is not counted here.",
            plots.paired_bars(delivered, ("owed", "delivered"), "GPU-hours"),
        ),
        _section("Waits by class", "From submission to the first start.", _wait_bars(summary["wait_s"])),
        _section("Waits by size", "Charged jobs, by their GPUs in all.", _wait_bars(by_size)),
        _section("Preemptions", "Attempts that gave way to another job.", plots.svg(2.4, timelines.preemptions)),
        _section("Nodes", "A row for each GPU. White is idle.", plots.svg(5, timelines.nodes)),
        _section("All figures", "", _table([escape(name)], [summary])),
    )


def render_comparison(scenario: Scenario, summaries: dict[str, dict[str, Any]], links: dict[str, str]) -> str:
    columns = [f'<a href="{quote(links[name])}">{escape(name)}</a>' for name in summaries]
    return _page(
        "Simulation: a comparison",
        f"<p>{_about(scenario)} A column's name leads to its own report.</p>",
        _table(columns, list(summaries.values())),
        *(_section(h.name, h.meaning, plots.one_figure(h, summaries)) for h in HEADLINES[:5]),
    )


def _about(scenario: Scenario) -> str:
    first, last = scenario.period
    jobs, budgets = count(len(scenario.jobs), "job"), count(len(scenario.shares), "budget")
    period = f"{length((last - first) / 1000)} of simulated time"
    return f"{jobs} of {budgets} on {count(scenario.capacity, 'GPU')}, measured over {period}."


def _size_of(job: SimulatedJob) -> list[tuple[int, str]]:
    least = max((top + 1 for top in _SIZES if job.request.size > top), default=0)
    most = min((top for top in _SIZES if job.request.size <= top), default=None)
    sizes = f"{least} GPUs or more" if most is None else count(most, "GPU")
    label = (least, sizes if most in (None, least) else f"{least} to {sizes}")
    return [label] if job.request.min_runtime else []


def _wait_bars(groups: dict[str, Any]) -> str:
    rows = {f"{name} ({figures['jobs']:,})": (figures["p50"], figures["p90"]) for name, figures in groups.items()}
    return plots.paired_bars(rows, ("median", "p90"))


def _table(columns: Iterable[str], summaries: Sequence[dict[str, Any]]) -> str:
    head = "".join(f"<th>{column}</th>" for column in columns)
    rows = (
        f"<tr><th>{h.name} <small>{h.meaning}</small></th>{''.join(f'<td>{h.shown(s)}</td>' for s in summaries)}</tr>"
        for h in headlines_of(summaries)
    )
    return f"<table><tr><th></th>{head}</tr>{''.join(rows)}</table>"


def _section(title: str, about: str, content: str) -> str:
    return f"<h2>{title}</h2><p>{about}</p>{content}"


def _page(title: str, *parts: str) -> str:
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{escape(title)}</title>'
    body = "\n".join(parts)
    return (
        f'<!doctype html>\n<html lang="en">{head}<style>{_STYLE}</style>\n<h1>{escape(title)}</h1>\n{body}\n</html>\n'
    )
