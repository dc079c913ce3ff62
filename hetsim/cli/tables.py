"""Results as tables in the terminal."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hetsim.analysis.profile import ProfileRow
from hetsim.analysis.result import Result, Run
from hetsim.analysis.transfers import format_volume
from hetsim.cli.output import printable
from hetsim.core.units import format_time

_MOST_WHAT_IFS = 5
_MOST_ROWS = 60


def print_result(result: Result, *, profile: bool = False, stderr: bool = False) -> None:
    console = Console(stderr=stderr)
    _print_runs(console, result)
    print_text(console, str(result.headline))
    for finding in result.best.findings:
        if finding.text not in str(result.headline):
            print_text(console, f"{finding.text} {finding.fix}")
    _print_what_ifs(console, result)
    for run in result.runs if profile else ():
        _print_profile(console, run)


def print_comparison(result: Result) -> None:
    """The runs, each against the first, and the kernels that account for the difference."""
    console = Console()
    _print_runs(console, result, against=result.runs[0])
    cells: dict[tuple[str, str], list[tuple[int, float]]] = {}
    for number, run in enumerate(result.runs):
        for row in run.profile:
            if row.event.startswith("kernel"):
                own = cells.setdefault((row.codelet, row.event), [(0, 0.0)] * len(result.runs))
                own[number] = (own[number][0] + row.count, own[number][1] + row.total)
    rows = [
        [*key, *(f"{n:,} x {format_time(total / n)}" if n else "" for n, total in own)]
        for key, own in sorted(cells.items(), key=lambda pair: -max(t for _, t in pair[1]))
    ]
    header = ["codelet", "event", *(run.scheduler for run in result.runs)]
    print_table(console, "Kernels: count and mean duration", header, rows, names=2)


def _print_runs(console: Console, result: Result, against: Run | None = None) -> None:
    rows = []
    for run in result.runs:
        tasks_on, bound = run.timeline.tasks_on(), run.bounds.largest
        row = {"scheduler": run.scheduler, "makespan": format_time(run.makespan)}
        if against and against.makespan:
            change = f"{run.makespan / against.makespan - 1:+.1%}"
            row["change"] = "" if run is against else change
        if run.interval:
            row["5% to 95%"] = (
                f"{format_time(run.interval.low)} to {format_time(run.interval.high)}"
            )
        if run.timeline.planned_makespan is not None:
            row["planned"] = format_time(run.timeline.planned_makespan)
        row["completion"] = format_time(run.completion)
        row["bound"] = format_time(bound)
        row["on cpu"], row["on gpu"] = f"{tasks_on['cpu']:,}", f"{tasks_on['gpu']:,}"
        for direction, size in run.timeline.bytes_moved().items():
            if size or direction in ("h2d", "d2h"):
                row[direction] = format_volume(size)
        rows.append(row)
    header = list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))
    print_table(console, result.name, header, [[row.get(k, "") for k in header] for row in rows])


def _print_what_ifs(console: Console, result: Result) -> None:
    total = result.best.completion
    rows = [
        [each.change, format_time(each.completion), f"{each.saved / total:.1%}"]
        for each in result.what_ifs[:_MOST_WHAT_IFS]
        if each.saved > 0.0005 * total
    ]
    if rows:
        print_table(console, "", ["what if", "completion", "saved"], rows)


def _print_profile(console: Console, run: Run) -> None:
    rows = run.profile
    shown = {id(row) for row in sorted(rows, key=lambda r: -r.total - r.staging)[:_MOST_ROWS]}
    cells = [_profile_cells(row) for row in rows if id(row) in shown]
    header = [key for key in (cells[0] if cells else ()) if any(row[key] for row in cells)]
    title = f"Profile under {run.scheduler}"
    if len(rows) > _MOST_ROWS:
        title += f": the {_MOST_ROWS} costliest of {len(rows):,} rows"
    table = [[row[key] for key in header] for row in cells]
    print_table(console, title, header, table, names=3 if "region" in header else 2)


def _profile_cells(row: ProfileRow) -> dict[str, str]:
    return {
        "region": row.region,
        "codelet": row.codelet,
        "event": row.event + (" (estimate)" if row.estimated else ""),
        "count": f"{row.count:,}",
        "total": format_time(row.total),
        "min": format_time(row.minimum),
        "max": format_time(row.maximum),
        "mean": format_time(row.mean),
        "bytes": format_volume(row.size) if row.size else "",
        "pieces": f"{row.pieces:,}" if row.staging or row.pieces > row.count else "",
        "host staging": format_time(row.staging) if row.staging else "",
    }


def print_text(console: Console, text: str) -> None:
    console.print()
    console.print(_plain(console, text), soft_wrap=not console.is_terminal)


def print_table(
    console: Console, title: str, header: Sequence[str], rows: list[list[str]], names: int = 1
) -> None:
    """The first `names` columns hold words. A narrow terminal never costs a figure its digits."""
    if title:
        print_text(console, title)
    else:
        console.print()
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, heading in enumerate(header):
        table.add_column(_plain(console, heading), justify="left" if number < names else "right")
    for row in rows:
        table.add_row(*(_plain(console, cell) for cell in row))
    unbounded = console.options.update_width(sys.maxsize)
    table.width = console.measure(table, options=unbounded).maximum
    console.print(table, crop=False)


def _plain(console: Console, text: str) -> Text:
    """Shows a user's text as it is: as no markup or control code, and in any encoding."""
    line = printable(text).replace("\n", "\\n").replace("\t", " ")
    return Text(line.encode(console.encoding, "backslashreplace").decode(console.encoding))
