"""Draws the report's plots as SVG. The same history always gives the same bytes."""

import io
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullLocator

from allot_core.api.model import Outcome
from allot_core.api.units import DAY, HOUR, SECOND
from allot_sim.engine.world import History, Run
from allot_sim.reporting.headlines import Headline, length, percent

_STYLE: dict[Any, Any] = {
    "svg.hashsalt": "allot",
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_COLOURS = [matplotlib.colormaps["tab20"](index) for index in (*range(0, 14, 2), 16, 18, *range(1, 14, 2), 17, 19)]
_BLUE, _PALE, _OTHERS, _FREE, _REPAIR = "#1f77b4", "#aec7e8", "#7f7f7f", "#dddddd", "#000000"
_MOST_BARS = 40


def svg(height: float, draw: Callable[[Axes], None]) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser sets the text, in fonts that Matplotlib need not have.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(10, height), layout="constrained")
        draw(figure.subplots())
        figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
        )
    return text.getvalue()[text.getvalue().index("<svg") :]


class Timelines:
    """Draws the plots against time, which share their colours and their axis."""

    def __init__(self, history: History) -> None:
        self._history, (self._warmup, self._end) = history, history.scenario.period
        self._unit, self._unit_name = next(
            (unit, name)
            for unit, name in ((DAY, "days"), (HOUR, "hours"), (SECOND, "seconds"))
            if self._end >= 3 * unit or unit == SECOND
        )
        used: Counter[str] = Counter()
        for run in history.runs:
            if run.job.request.min_runtime:
                used[run.job.request.budget] += run.size * (run.end - run.start)
        named = sorted(budget for budget, _ in used.most_common(len(_COLOURS)))
        self._series = {budget: index for index, budget in enumerate(named)}
        self._legend: list[tuple[str, Any]] = [
            *zip(named, _COLOURS, strict=False),
            ("other budgets", _OTHERS),
            ("free jobs", _FREE),
        ]

    def occupancy(self, axes: Axes) -> None:
        edges = np.linspace(0, self._end, 301)
        # Each run adds a ramp to its series' running total, whose slope between two edges is the mean held.
        slopes, offsets = np.zeros((2, len(self._legend), len(edges) + 1))
        for run in self._history.runs:
            for time, gpus in ((run.start, run.size), (run.end, -run.size)):
                cell = self._series_of(run), -(-time * 300 // self._end)
                slopes[cell] += gpus
                offsets[cell] += gpus * time
        held = np.diff(slopes.cumsum(axis=1)[:, :-1] * edges - offsets.cumsum(axis=1)[:, :-1]) / np.diff(edges)
        axes.stackplot((edges[:-1] + edges[1:]) / 2 / self._unit, held, colors=[colour for _, colour in self._legend])
        axes.set(ylabel="GPUs held", ylim=(0, self._history.scenario.capacity))
        self._finish(
            axes, [entry for entry, series in zip(self._legend, held, strict=True) if series.max() > 1e-6][::-1]
        )

    def nodes(self, axes: Axes) -> None:
        scenario, columns = self._history.scenario, 1200
        gpus = [count for _, count in scenario.nodes.values()]
        first_row = dict(zip(scenario.nodes, np.cumsum([0, *gpus]), strict=False))
        grid = np.zeros((scenario.capacity, columns), np.uint8)
        for run in self._history.runs:
            since, until = (round(time * columns / self._end) for time in (run.start, run.end))
            for node, held in run.placement if until > since else []:
                whole = [gpu for gpu in held if gpu < scenario.nodes[node][1]]
                grid[[first_row[node] + gpu for gpu in whole], since:until] = self._series_of(run) + 1
        for drain, empty in self._history.repairs:
            since, until = (time * columns // self._end for time in (empty, empty + drain.repair))
            rows = slice(first_row[drain.node], first_row[drain.node] + scenario.nodes[drain.node][1])
            grid[rows, since : until + 1] = len(self._legend) + 1
        colours = ListedColormap(["white", *(colour for _, colour in self._legend), _REPAIR])
        extent = (0, self._end / self._unit, scenario.capacity, 0)
        axes.imshow(
            grid, colours, aspect="auto", interpolation="nearest", extent=extent, vmin=-0.5, vmax=colours.N - 0.5
        )
        labelled = list(scenario.nodes)[:: max(1, len(scenario.nodes) // 8)]
        axes.set_yticks([first_row[node] + scenario.nodes[node][1] / 2 for node in labelled], labelled)
        present = set(np.unique(grid))
        self._finish(
            axes, [entry for index, entry in enumerate([*self._legend, ("in repair", _REPAIR)], 1) if index in present]
        )

    def preemptions(self, axes: Axes) -> None:
        stopped = [run for run in self._history.runs if run.outcome == Outcome.PREEMPTED]
        ends = [
            [run.end / self._unit for run in stopped if bool(run.job.request.min_runtime) is kind]
            for kind in (True, False)
        ]
        bins = min(60, max(12, round(self._end / self._unit)))
        axes.hist(ends, bins, range=(0, self._end / self._unit), stacked=True, color=[_BLUE, _FREE], rwidth=0.9)
        axes.set(ylabel=f"preemptions in each {length(self._end / bins / SECOND)}", ylim=(0, None))
        self._finish(axes, [("free jobs", _FREE), ("charged jobs", _BLUE)])

    def _series_of(self, run: Run) -> int:
        job = run.job.request
        return self._series.get(job.budget, len(self._legend) - 2) if job.min_runtime else len(self._legend) - 1

    def _finish(self, axes: Axes, legend: Sequence[tuple[str, Any]]) -> None:
        warmup = "; the figures begin at the dashed line" if self._warmup else ""
        axes.set(xlabel=f"{self._unit_name}{warmup}", xlim=(0, self._end / self._unit))
        if self._warmup:
            axes.axvline(self._warmup / self._unit, color="black", linestyle="--", linewidth=1)
        _legend(axes, legend)


def paired_bars(rows: dict[str, tuple[float, float]], names: tuple[str, str], unit: str | None = None) -> str:
    """Draws two bars for each row. Without a unit, the values are seconds on a logarithmic axis."""
    shown = dict(list(rows.items())[:_MOST_BARS])

    def draw(axes: Axes) -> None:
        places = np.arange(len(shown))
        for index, colour in enumerate((_PALE, _BLUE)):
            values = [pair[index] for pair in shown.values()]
            bars = axes.barh(places + index * 0.4 - 0.2, values, 0.4, color=colour)
            axes.bar_label(
                bars, [f"{value:,.0f}" if unit else length(value) for value in values], padding=3, fontsize=8
            )
        axes.set_yticks(places, [_short(name) for name in shown])
        axes.invert_yaxis()
        if unit:
            axes.set_xlabel(unit)
        else:
            axes.set_xscale("symlog", linthresh=1)
            axes.set_xlabel("on a logarithmic scale")
            axes.set_xticks([0, 10, 120, 1200, 7200, 43_200, 259_200])
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: length(value).replace(".0", "")))
            axes.xaxis.set_minor_locator(NullLocator())
        _legend(axes, list(zip(names, (_PALE, _BLUE), strict=True)))

    return svg(0.9 + 0.36 * len(shown), draw)


def one_figure(headline: Headline, summaries: dict[str, dict[str, Any]]) -> str:
    def draw(axes: Axes) -> None:
        values = [headline.read(summary) or 0 for summary in summaries.values()]
        bars = axes.barh(range(len(values)), values, color=_BLUE)
        axes.bar_label(bars, [headline.shown(summary) for summary in summaries.values()], padding=3)
        axes.set_yticks(range(len(values)), [_short(name) for name in summaries])
        axes.set(xticks=[], xlim=(0, 1.1 * (1 if headline.format is percent else max(values) or 1)))
        axes.spines["bottom"].set_visible(False)
        axes.invert_yaxis()

    return svg(0.3 + 0.3 * len(summaries), draw)


def _legend(axes: Axes, entries: Sequence[tuple[str, Any]]) -> None:
    patches = [Patch(color=colour) for _, colour in entries]
    axes.legend(patches, [_short(name) for name, _ in entries], loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)


def _short(name: str) -> str:
    plain = "".join(letter if letter.isprintable() else "?" for letter in name)
    return plain if len(plain) <= 40 else f"...{plain[-37:]}"
