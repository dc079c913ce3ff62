"""The tables of a sweep's report."""

from collections.abc import Mapping, Sequence

from hetsim.analysis.sweep import Configuration, Role, SweepResult
from hetsim.analysis.sweep_comparison import Pair
from hetsim.core.units import format_time
from hetsim.report.blocks import Table

_MOST_ROWS = 200


def change(ratio: float) -> str:
    if ratio >= 2:
        return f"{float(f'{ratio:.3g}'):,g}x"
    return f"{ratio - 1:+.1%}" if abs(ratio - 1) >= 0.0005 else "0%"


def ranking_rows(result: SweepResult, most: int) -> tuple[list[str], list[list[str]]]:
    """A header and the best configurations, for the terminal as well."""
    return _rows(result, result.ranking[:most])


def _rows(
    result: SweepResult, configurations: Sequence[Configuration]
) -> tuple[list[str], list[list[str]]]:
    shown = result.varied(Role.CHOICE) or result.choices[-1:]
    best = result.ranking[0]
    header = [key for n in shown for key in result.dimensions[n].keys]
    rows = []
    for each in configurations:
        values = [str(v) for n in shown for v in result.dimensions[n].values[each.positions[n]]]
        against = change(each.completion / best.completion)
        if each.failures > best.failures:
            against = f"failed {each.failures:,} of the cases"
        rows.append([*values, format_time(each.completion), "" if each is best else against])
    return [*header, "completion", "against the best"], rows


def ranking_table(result: SweepResult) -> Table:
    header, rows = ranking_rows(result, _MOST_ROWS)
    cut = len(result.ranking) > _MOST_ROWS
    note = f"The best {_MOST_ROWS} of {len(result.ranking):,}." if cut else ""
    return Table(header, rows, "Configurations", note, text_columns=len(header) - 2, shown=8)


def best_by_value(result: SweepResult, dimension: int) -> Table:
    """For a reader who cannot choose this value freely."""
    best: dict[int, Configuration] = {}
    for each in result.ranking:
        best.setdefault(each.positions[dimension], each)
    header, rows = _rows(result, [best[position] for position in sorted(best)][:_MOST_ROWS])
    title = f"The best for each {result.dimensions[dimension].title}"
    return Table(header, rows, title, text_columns=len(header) - 2)


def pairs_table(pairs: Sequence[Pair]) -> Table:
    header = ["Scheduler", "Against", "Verdict", "Time", "95% interval", "Samples"]
    rows = [
        [
            pair.scheduler,
            pair.baseline,
            _verdict(pair),
            change(pair.ratio),
            " to ".join(map(change, pair.interval)) if pair.interval else "–",
            f"{pair.samples:,} {pair.sampled[:-1] if pair.samples == 1 else pair.sampled}",
            f"{pair.faster:,} / {pair.tied:,} / {pair.slower:,}",
        ]
        for pair in pairs
    ]
    return Table([*header, "Points faster / tied / slower"], rows, text_columns=3, shown=15)


def _verdict(pair: Pair) -> str:
    if not pair.faster and not pair.slower:
        return "the same"
    if not pair.tied and not (pair.faster and pair.slower):
        return f"{'faster' if pair.faster else 'slower'} at every point"
    low, high = pair.interval or (1.0, 1.0)
    return "slower" if low > 1 else "faster" if high < 1 else "not told apart"


def messages_table(result: SweepResult, messages: Mapping[str, list[int]], title: str) -> Table:
    rows = [
        [message, result.point(points[0]), f"{len(points):,}"]
        for message, points in list(messages.items())[:_MOST_ROWS]
    ]
    note = "The CSV file has the rest." if len(messages) > _MOST_ROWS else ""
    return Table(["Message", "First point", "Points"], rows, title, note, text_columns=2, shown=6)
