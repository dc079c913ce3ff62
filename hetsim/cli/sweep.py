"""`hetsim sweep`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hetsim.cli.loading import ScenarioArgument, SetOption, parse_changes
from hetsim.cli.output import progress, say
from hetsim.core.errors import HetsimError, InputError, RunError, warn
from hetsim.formats.atomic import check_writable

if TYPE_CHECKING:
    from hetsim.analysis.sweep import SweepResult
    from hetsim.formats.native.sweep_entry import Axis

_MOST_JOBS = 1024
_MOST_MESSAGES = 5
_MOST_ROWS = 10


def sweep(
    scenario: ScenarioArgument,
    *,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="NAME",
            help="Write NAME.csv and NAME.html. By default SCENARIO-sweep, here.",
        ),
    ] = None,
    no_report: Annotated[bool, typer.Option("--no-report", help="Write the CSV alone.")] = False,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B,C", help="Add an axis, or replace one of the scenario's."),
    ] = None,
    changes: SetOption = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=_MOST_JOBS, help="Local processes. By default one per core."
        ),
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler."),
    ] = None,
) -> None:
    """Simulate a grid of variations of a scenario, and find the best.

    The scenario's `sweep` key lists the axes. Rows go to a CSV file as they finish; after an
    interruption, the same command carries on from there.

    \b
    Examples:
      hetsim sweep cholesky-tile-size
      hetsim sweep cholesky --vary use.cpu_workers=0,4,15 --vary seed=0..9 --set noise=true
      hetsim sweep mine.yaml --cluster tcp://head-node:8786
    """
    from hetsim.formats.loading import scenario_document
    from hetsim.study.sweep.grid import Grid
    from hetsim.study.sweep.run import Sweep

    if cluster is not None and (jobs or not cluster.strip()):
        raise InputError(
            "`--jobs` does not go with `--cluster`" if jobs else "`--cluster` has no address",
            fix="Give `--cluster tcp://HOST:8786` alone; it uses every thread of every worker.",
        )
    document = scenario_document(scenario)
    stem = str(output or f"{Path(scenario).stem}-sweep")
    stem = stem.rpartition(".")[0] if stem.lower().endswith((".csv", ".html")) else stem
    table, report = Path(f"{stem}.csv"), Path(f"{stem}.html")
    for path in [table] if no_report else [table, report]:
        check_writable(path, keep=[Path(document.file)])
    grid = Grid(document, parse_changes(changes), _axes(vary or [], document.file))
    study = Sweep(grid, table)
    known = f", of which {len(study.outcomes):,} are done already" if study.outcomes else ""
    say(f"sweep: {grid.size:,} {'point' if grid.size == 1 else 'points'}{known}")
    if study.table.outdated:
        say(f"{table} has rows from other inputs, and is kept as {study.table.old_path}")
    try:
        with progress() as update:
            result = study.run(jobs=jobs, cluster=cluster, progress=update)
    except (KeyboardInterrupt, HetsimError):
        if study.outcomes:
            done = f"{len(study.outcomes):,} of {grid.size:,} points"
            say(f"{table} holds {done}; the same command carries on from there")
        raise
    say(f"table: {table}")
    _print(result)
    if not no_report:
        from hetsim.report.sweep.page import write_sweep_page

        write_sweep_page(result, report)
        say(f"report: {report}")


def _axes(options: list[str], file: str) -> list[Axis]:
    from dataclasses import replace

    from hetsim.core.errors import Place
    from hetsim.formats.document.node import Node
    from hetsim.formats.document.yaml_reader import parse_yaml
    from hetsim.formats.native.sweep_entry import read_axes

    written = {}
    for option in options:
        key, equals, text = (part.strip() for part in option.partition("="))
        if not equals or not key or key in written:
            problem = "repeats a key" if key in written else "is not understood"
            fix = "Write KEY=A,B,C once for each key, as in --vary workload.tile=512,1024."
            raise InputError(f"`--vary {option}` {problem}", fix=fix)
        bracketed = text.startswith("[[" if "," in key else "[")
        written[key] = parse_yaml(text if bracketed else f"[{text}]", f"--vary {key}")[0]
    try:
        return [replace(axis, place=Place("--vary")) for axis in read_axes(Node(written, file))]
    except InputError as error:
        raise InputError(error.problem, Place("--vary"), error.fix) from None


def _print(result: SweepResult) -> None:
    from rich.console import Console

    from hetsim.analysis.sweep_comparison import caveats, conclusion
    from hetsim.cli.tables import print_table, print_text
    from hetsim.report.sweep.tables import ranking_rows

    total = len(result.outcomes)
    if not result.ranking:
        first = result.outcomes[0]
        kind = InputError if first.bad_input else RunError
        raise kind(f"every point failed; the first, with {result.point(0)}: {first.error}")
    for kind_of, messages in (("failed", result.errors), ("had a warning", result.warnings)):
        for message, points in list(messages.items())[:_MOST_MESSAGES]:
            first_one = f", first with {result.point(points[0])}" if len(points) < total else ""
            warn(f"{len(points):,} of {total:,} points {kind_of}{first_one}: {message}")
        if len(messages) > _MOST_MESSAGES:
            warn(f"more points {kind_of}; the table has their messages")
    header, rows = ranking_rows(result, _MOST_ROWS)
    console = Console()
    print_table(console, result.name, header, rows, names=len(header) - 2)
    for paragraph in (" ".join(conclusion(result)), *caveats(result)):
        print_text(console, paragraph)
