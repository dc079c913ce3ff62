"""Colours, and the look that all figures share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hetsim.analysis.columns import step_codelets, totals
from hetsim.core.timeline import Cause, Timeline
from hetsim.report.text import Unit, label

# A figure as plain data, which plotly.graph_objects.Figure accepts. Building the objects
# themselves would cost a small run more than its simulation.
Spec = dict[str, Any]

INK = "#1f2933"
MUTED = "#5f6b7a"
GRID = "#e9ecf0"
OTHER = "#c4c9d0"
FONT = 'system-ui, -apple-system, "Segoe UI", Roboto, "Liberation Sans", sans-serif'
# Okabe and Ito's colours for colour-blind readers, then three dark ones.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#f0e442"),
    *("#332288", "#882255", "#661100"),
)
# Copies are duller than codelets. The causes that one data policy has differ in lightness.
CAUSE_COLOURS = {
    Cause.DEMAND: "#39424e",
    Cause.PREFETCH: "#a3b3c7",
    Cause.EVICTION: "#a8475c",
    Cause.WRITE_BACK: "#c9ab7c",
    Cause.KERNEL_COPY: "#7a5c8e",
    Cause.REGION: "#6fa39c",
    Cause.EXPLICIT: "#56708f",
    Cause.PAGE_FAULT: "#8a6240",
    Cause.ARGUMENT: "#d9b8cf",
    Cause.REDUCTION: "#76803f",
}
# Charts on one time axis line up because they all have these margins.
TIME_MARGINS = {"l": 144, "r": 16}


def codelet_colours(timelines: Iterable[Timeline]) -> dict[str, str]:
    """Each codelet's colour, in the order of the time that they take."""
    seconds: dict[str, float] = {}
    for timeline in timelines:
        steps, tasks = timeline.steps, timeline.tasks
        names, codelet = step_codelets(timeline)
        spent = totals(codelet[tasks], steps.end[tasks] - steps.start[tasks])
        for index in np.unique(codelet[tasks]).tolist():
            seconds[names[index]] = seconds.get(names[index], 0.0) + spent[index]
    return colours_by_rank(sorted(seconds, key=lambda codelet: -seconds[codelet]))


def colours_by_rank(names: Iterable[str]) -> dict[str, str]:
    """Nobody can tell more colours apart than the palette has, so the remaining names are grey."""
    return {name: PALETTE[n] if n < len(PALETTE) else OTHER for n, name in enumerate(names)}


def axis(**settings: Any) -> Spec:
    return {
        "gridcolor": GRID,
        "zeroline": False,
        "ticks": "",
        "automargin": True,
        "exponentformat": "none",
        "tickfont": {"size": 11, "color": MUTED},
        "ticklabelstandoff": 4,
    } | settings


def unit_axis(unit: Unit, **settings: Any) -> Spec:
    return axis(ticksuffix=f" {unit.name}", hoverformat=".4~r", rangemode="tozero") | settings


def rows_axis(names: Sequence[str], most: int = 24, **settings: Any) -> Spec:
    """Row n lies at y = n, from the top. Positions keep equal or numeric names apart."""
    rows = axis(
        tickvals=list(range(len(names))),
        ticktext=[label(name, most) for name in names],
        range=[len(names) - 0.5, -0.5],
        showgrid=False,
        fixedrange=True,
        tickfont={"size": 12, "color": INK},
    )
    return rows | settings


def figure(traces: Sequence[Spec], height: float, **layout: Any) -> Spec:
    shared = {
        "height": round(height),
        "font": {"family": FONT, "size": 12, "color": INK},
        "paper_bgcolor": "#fff",
        "plot_bgcolor": "#fff",
        "margin": {"l": 8, "r": 16, "t": 8, "b": 28},
        "colorway": PALETTE,
        "hoverlabel": {"bgcolor": "#fff", "bordercolor": OTHER, "font": {"color": INK}},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "xaxis": axis(),
        "yaxis": axis(),
    }
    return {"data": list(traces), "layout": shared | layout}
