"""The tables and key figures of a run's report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hetsim.analysis.profile import ProfileRow
from hetsim.analysis.result import Result, Run
from hetsim.analysis.transfers import TransferRow, format_volume
from hetsim.report.blocks import Cell, Fact, Facts, Table
from hetsim.report.run.charts import makespan_parts
from hetsim.report.style import CAUSE_COLOURS
from hetsim.report.text import arrows, duration, percent

DIRECTIONS = {"h2d": "Host → GPU", "d2h": "GPU → host", "d2d": "GPU → GPU", "h2h": "Host → host"}
_MOST_ROWS = 300  # of a table that grows with the workload
_Row = list[str | Cell]


def runs_table(result: Result) -> Table:
    """A row for each run. A column that would say nothing is left out."""
    runs = result.runs
    placed = [run.timeline.tasks_on() for run in runs]
    moved = [run.timeline.bytes_moved() for run in runs]
    columns: dict[str, Sequence[str | Cell]] = {
        "Scheduler": [run.scheduler for run in runs],
        "Makespan": [_makespan(run) for run in runs],
    }
    if any(run.completion > 1.002 * run.makespan for run in runs):
        columns["Results back"] = [duration(run.completion) for run in runs]
    columns["Lower bound"] = [duration(run.bounds.largest) for run in runs]
    columns["Ratio"] = [
        f"{run.makespan / run.bounds.largest:,.2f}×" if run.bounds.largest else "–" for run in runs
    ]
    for family in ("cpu", "gpu"):
        if any(tasks[family] for tasks in placed):
            columns[f"{family.upper()} tasks"] = [f"{tasks[family]:,}" for tasks in placed]
    for direction, heading in DIRECTIONS.items():
        if any(sizes.get(direction) for sizes in moved):
            columns[heading] = [
                format_volume(sizes.get(direction, 0), 3) if run.timeline.network.routes else "–"
                for run, sizes in zip(runs, moved, strict=True)
            ]
    return Table(list(columns), list(zip(*columns.values(), strict=True)), shown=len(runs))


def _makespan(run: Run) -> Cell:
    interval = run.interval
    note = f"90%: {duration(interval.low, 3)} to {duration(interval.high, 3)}" if interval else ""
    return Cell(duration(run.makespan), tag="estimate" if run.estimates else "", note=note)


def what_if_table(result: Result) -> Table:
    best = result.best
    most = max(what_if.saved for what_if in result.what_ifs)
    rows: list[_Row] = []
    for what_if in result.what_ifs:
        saved = what_if.saved
        words = duration(abs(saved), 3) if abs(saved) > 1e-9 * best.completion else "nothing"
        harms = saved < 0 and words != "nothing"
        rows.append(
            [
                what_if.change,
                duration(what_if.completion),
                f"{best.completion / what_if.completion:.2f}×" if what_if.completion else "–",
                Cell(f"loses {words}" if harms else words, _share(max(saved, 0.0), most)),
            ]
        )
    note = f"each simulated alone, from {duration(best.completion)} under {best.scheduler}"
    return Table(["Change", "Results back", "Speed-up", "Saves"], rows, "What if", note, shown=5)


def findings_table(run: Run) -> Table:
    rows = [[Cell(finding.text, note=finding.fix)] for finding in run.findings]
    rows = rows or [[Cell("None were found.")]]
    return Table(["Copies that could be avoided"], rows, "Findings", f"under {run.scheduler}")


def split_facts(run: Run) -> Facts:
    facts = [
        Fact(name.capitalize(), duration(time), f"{percent(time, run.makespan)} of the makespan")
        for name, time in makespan_parts(run).items()
    ]
    return Facts(facts)


def profile_table(run: Run, colours: Mapping[str, str]) -> Table:
    """The regions' column, and that of sizes, appear only where there are any."""
    entries = run.profile
    if len(entries) > _MOST_ROWS:
        entries = tuple(sorted(entries, key=lambda row: -row.total)[:_MOST_ROWS])
    longest = max((row.total for row in entries), default=0.0)
    groups = [(row.region, row.codelet) for row in entries]
    opens = [group != before for group, before in zip(groups, [None, *groups], strict=False)]
    columns: dict[str, Sequence[str | Cell]] = {}
    if any(row.region for row in entries):
        columns["Region"] = [
            row.region if new else "" for row, new in zip(entries, opens, strict=True)
        ]
    columns["Codelet"] = [
        Cell(row.codelet, colour=colours.get(row.codelet, "")) if new else ""
        for row, new in zip(entries, opens, strict=True)
    ]
    columns["Event"] = [_event(row) for row in entries]
    text_columns = len(columns)
    columns["Count"] = [f"{row.count:,}" for row in entries]
    if any(row.size for row in entries):
        columns["Bytes"] = [format_volume(row.size, 3) if row.size else "" for row in entries]
    columns["Minimum"] = [duration(row.minimum, 3) for row in entries]
    columns["Mean"] = [duration(row.mean, 3) for row in entries]
    columns["Maximum"] = [duration(row.maximum, 3) for row in entries]
    columns["Total"] = [Cell(duration(row.total), _share(row.total, longest)) for row in entries]
    note = f"under {run.scheduler}{_cut(len(run.profile))}"
    rows = list(zip(*columns.values(), strict=True))
    return Table(list(columns), rows, "Launches and transfers", note, text_columns, shown=20)


def _event(row: ProfileRow) -> Cell:
    note = f"{row.pieces:,} pieces; {duration(row.staging, 3)} staging" if row.staging else ""
    return Cell(row.event, tag="estimate" if row.estimated else "", note=note)


def transfer_tables(run: Run, colours: Mapping[str, str]) -> list[Table]:
    transfers = run.transfers
    causes = {cause.label: colour for cause, colour in CAUSE_COLOURS.items()}
    directions = [replace(row, name=DIRECTIONS[row.name]) for row in transfers.by_direction]
    links = [replace(row, name=arrows(row.name)) for row in transfers.by_link]
    return [
        _transfers("By direction", "Direction", directions, {}),
        _transfers("By cause", "Cause", transfers.by_cause, causes),
        _transfers("By link", "Link", links, {}),
        _transfers("By codelet", "Made for", transfers.by_codelet, colours),
        _transfers("The data that moved most", "Datum", transfers.by_datum, {}),
    ]


def _transfers(
    title: str, heading: str, entries: Sequence[TransferRow], colours: Mapping[str, str]
) -> Table:
    most = max((row.size for row in entries), default=0)
    rows: list[_Row] = [
        [
            Cell(row.name, colour=colours.get(row.name, "")),
            f"{row.count:,}",
            duration(row.seconds),
            Cell(format_volume(row.size), _share(row.size, most)),
        ]
        for row in entries[:_MOST_ROWS]
    ]
    note = _cut(len(entries)).removeprefix("; ")
    return Table([heading, "Copies", "Time", "Bytes"], rows, title, note, shown=6)


def _cut(count: int) -> str:
    return f"; the largest {_MOST_ROWS} of {count:,} rows" if count > _MOST_ROWS else ""


def _share(value: float, most: float) -> float:
    return value / most if most > 0 else 0.0
