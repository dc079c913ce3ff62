"""The charts of a sweep's report. Each is a slice through the best configuration."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from hetsim.analysis.sweep import Dimension, Role, SweepResult, geometric_mean
from hetsim.analysis.sweep_comparison import Pair
from hetsim.core import units
from hetsim.core.errors import InputError
from hetsim.core.timeline import Floats
from hetsim.report.blocks import Chart
from hetsim.report.style import (
    INK,
    MUTED,
    PALETTE,
    Spec,
    axis,
    colours_by_rank,
    figure,
    rows_axis,
    unit_axis,
)
from hetsim.report.sweep.tables import change
from hetsim.report.text import duration, label, plain, time_unit

_MOST_TICKS = 24
_MOST_WRITTEN = (8, 24)  # columns and rows of a heat map whose cells hold text
_WIDE = 8  # values that span this factor get a logarithmic axis
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "cross")
_SHADES = ((0, "#f4f9fd"), (0.5, "#b5d6ec"), (1, "#5ba3d0"))  # dark text is legible on all


def curve(result: SweepResult, number: int) -> Chart:
    last = len(result.shape) - 1
    dimension, schedulers = result.dimensions[number], result.dimensions[last].labels
    times = result.through_best([last, number])
    means = geometric_mean(times)
    longest, shortest = np.fmax.reduce(means, None, initial=0), np.fmin.reduce(means, None)
    unit = time_unit(float(longest))
    numbers = _numbers(dimension)
    x = np.array(numbers or range(len(dimension.values)), dtype=float)
    order = np.argsort(x, kind="stable")
    averaged = [n for n in result.varied(Role.WORKLOAD, Role.SEED) if n != number]
    spread = bool(averaged) and all(result.dimensions[n].role is Role.SEED for n in averaged)
    traces = []
    for n, (name, colour) in enumerate(colours_by_rank(schedulers).items()):
        y, cases = means[n, order] / unit.factor, times[n, order] / unit.factor
        trace: Spec = {
            "type": "scatter",
            "name": label(name, 32),
            "x": x[order].tolist(),
            "y": y.tolist(),
            "mode": "lines+markers" if numbers and dimension.role is Role.CHOICE else "markers",
            "line": {"color": colour, "width": 2},
            "marker": {"color": colour, "size": 8, "symbol": _SYMBOLS[n % len(_SYMBOLS)]},
            "hovertext": [plain(dimension.setting(position)) for position in order.tolist()],
            "hovertemplate": f"%{{hovertext}}<br>%{{y:.4~r}} {unit.name}",
        }
        if spread:
            above, below = cases.max(axis=1) - y, y - cases.min(axis=1)
            bars = {"array": above.tolist(), "arrayminus": below.tolist()}
            trace["error_y"] = bars | {"thickness": 1, "width": 3}
        traces.append(trace)
    xaxis = _ticked(dimension, x)
    if numbers and min(numbers) > 0 and max(numbers) >= _WIDE * min(numbers):
        xaxis["type"] = "log"
    yaxis = unit_axis(unit)
    if longest >= _WIDE * shortest:
        ticks = _round_numbers(shortest, longest)
        texts = [duration(tick) for tick in ticks]
        yaxis = axis(type="log", tickvals=[tick / unit.factor for tick in ticks], ticktext=texts)
    note = _held(result, [last, number]) + (" Bars span the seeds." if spread else "")
    chart = figure(traces, 360, xaxis=xaxis, yaxis=yaxis, showlegend=True)
    return Chart(chart, f"Completion by {dimension.title}", note.strip())


def heat_map(result: SweepResult, one: int, other: int) -> Chart:
    """Each cell has the time of the scheduler that is best there."""
    last = len(result.shape) - 1
    rows, columns = sorted((one, other), key=lambda n: -result.shape[n])
    means = geometric_mean(result.through_best([rows, columns, last]))
    best = np.fmin.reduce(means, axis=-1)
    winners = means <= best[..., np.newaxis] * (1 + 1e-9)
    names = result.dimensions[last].labels

    def text(row: int, column: int) -> str:
        won = np.flatnonzero(winners[row, column]).tolist()
        winner = label(names[won[0]], 12) if len(won) == 1 else "tie"
        return duration(best[row, column], 3) + (f"<br>{winner}" if len(names) > 1 else "")

    # Workloads differ in size, so each is shaded against its own best.
    within = tuple(
        side for side, n in enumerate((rows, columns)) if result.dimensions[n].role is Role.CHOICE
    )
    ratios = best / np.fmin.reduce(best, axis=within or None, keepdims=True)
    chart = _shaded(ratios, text, result.dimensions[rows], result.dimensions[columns])
    title = f"{result.dimensions[rows].title} against {result.dimensions[columns].title}"
    return Chart(chart, title, _held(result, [rows, columns, last]))


def scheduler_map(result: SweepResult, number: int) -> Chart:
    last = len(result.shape) - 1
    means = geometric_mean(result.through_best([number, last]))
    ratios = means / np.fmin.reduce(means, axis=1, keepdims=True)

    def text(row: int, column: int) -> str:
        ratio = ratios[row, column]
        return f"{duration(means[row, column], 3)}<br>{'best' if ratio == 1 else change(ratio)}"

    chart = _shaded(ratios, text, result.dimensions[number], result.dimensions[last])
    note = f"Shaded against the best in each row. {_held(result, [number, last])}"
    return Chart(chart, f"{result.dimensions[number].title} against scheduler", note.strip())


def pairs_chart(pairs: Sequence[Pair]) -> Chart:
    ends = np.array([pair.interval or (pair.ratio, pair.ratio) for pair in pairs])
    ratios = np.array([pair.ratio for pair in pairs])
    trace = {
        "type": "scatter",
        "mode": "markers",
        "x": ratios.tolist(),
        "y": list(range(len(pairs))),
        "marker": {"color": PALETTE[0], "size": 9},
        "error_x": {
            "array": (ends[:, 1] - ratios).tolist(),
            "arrayminus": (ratios - ends[:, 0]).tolist(),
        },
        "hovertemplate": "%{x:.4~r} times as long<extra></extra>",
    }
    equal = {"type": "line", "x0": 1, "x1": 1, "y0": 0, "y1": 1, "yref": "paper"}
    low, high = math.log10(min(ends.min(), 1)), math.log10(max(ends.max(), 1))
    margin = max(0.06 * (high - low), 0.002)
    ticks = {"tickvals": _round_numbers(10**low, 10**high)} if high - low > 0.7 else {}
    chart = figure(
        [trace],
        90 + 30 * len(pairs),
        margin={"l": 8, "r": 16, "t": 8, "b": 52},
        xaxis=axis(
            type="log",
            range=[low - margin, high + margin],
            ticksuffix="×",
            **ticks,
            title=_title("time against the second scheduler's"),
        ),
        yaxis=rows_axis([f"{pair.scheduler} / {pair.baseline}" for pair in pairs], 40),
        shapes=[equal | {"line": {"color": MUTED, "width": 1, "dash": "dash"}}],
    )
    return Chart(chart)


def _shaded(
    ratios: Floats, text: Callable[[int, int], str], rows: Dimension, columns: Dimension
) -> Spec:
    height, width = ratios.shape
    written = width <= _MOST_WRITTEN[0] and height <= _MOST_WRITTEN[1]
    cells = [
        [text(r, c) if np.isfinite(ratios[r, c]) else "failed" for c in range(width)]
        for r in range(height)
    ]
    worst = max(float(np.fmax.reduce(ratios, None, initial=1)), 1.01)
    marks = [1.0, math.sqrt(worst), worst]
    trace = {
        "type": "heatmap",
        "z": np.log(ratios).tolist(),
        "text": cells,
        "texttemplate": "%{text}" if written else "",
        "textfont": {"size": 11, "color": INK},
        "customdata": [
            [plain(f"{row}; {column}") for column in columns.labels] for row in rows.labels
        ],
        "hovertemplate": "%{customdata}<br>%{text}<extra></extra>",
        "colorscale": _SHADES,
        "zmin": 0,
        "zmax": math.log(worst),
        "xgap": 2 * written,
        "ygap": 2 * written,
        "colorbar": {
            "thickness": 10,
            "outlinewidth": 0,
            "tickvals": [math.log(mark) for mark in marks],
            "ticktext": ["best", *map(change, marks[1:])],
        },
    }
    xaxis = _ticked(columns, np.arange(float(width))) | {"showgrid": False}
    yaxis = _ticked(rows, np.arange(float(height))) | {"showgrid": False, "autorange": "reversed"}
    pixels = min(max(38 * height, 120), 920)
    yaxis["title"] = _title(rows.title, pixels // 7)
    return figure([trace], 80 + pixels, xaxis=xaxis, yaxis=yaxis)


def _ticked(dimension: Dimension, x: Floats) -> Spec:
    shown = np.argsort(x, kind="stable")[:: math.ceil(len(x) / _MOST_TICKS)].tolist()
    labels = dimension.labels
    if dimension.role is Role.WORKLOAD:  # the folder that they share says nothing
        while (folder := "".join(labels[0].partition("/")[:2])).endswith("/") and all(
            each.startswith(folder) for each in labels
        ):
            labels = [each.removeprefix(folder) for each in labels]
    texts = [label(labels[n]) for n in shown]
    return axis(tickvals=x[shown].tolist(), ticktext=texts, title=_title(dimension.title))


def _round_numbers(low: float, high: float) -> list[float]:
    """Ticks for a logarithmic axis. Plotly's own leave the unit off all but the powers of ten."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    steps = (1, 2, 5) if len(powers) <= 5 else (1,)
    return [step * 10.0**power for power in powers for step in steps]


def _title(text: str, most: int = 48) -> Spec:
    return {"text": label(text, most), "font": {"size": 12, "color": MUTED}, "standoff": 8}


def _numbers(dimension: Dimension) -> list[float]:
    """Where the values lie on an axis, if the first key's are distinct quantities of one kind."""
    firsts = [values[0] for values in dimension.values]
    parsers = (float, units.parse_size, units.parse_bandwidth, units.parse_time)
    for parse in (*parsers, units.parse_flop_rate):
        with suppress(InputError, ValueError):
            numbers = [float(parse(value)) for value in firsts]
            return numbers if len(set(filter(math.isfinite, numbers))) == len(numbers) else []
    return []


def _held(result: SweepResult, free: Sequence[int]) -> str:
    best = result.ranking[0].positions
    held = {n: best[n] for n in result.varied(Role.CHOICE) if n not in free}
    return f"With {result.settings(held)}." if held else ""
