"""`hetsim report` and `hetsim compare`."""

import json
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hetsim.cli.loading import JsonOption, NoReportOption, SetOption, load, parse_changes
from hetsim.cli.output import progress, say
from hetsim.core.errors import InputError, Place
from hetsim.formats.atomic import check_writable
from hetsim.formats.profiles.detection import is_profile
from hetsim.formats.source import is_file

if TYPE_CHECKING:
    from hetsim.analysis.result import Result

_Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="REPORT.html", help="Where the report goes."),
]
_SOURCE = "Saved results, a StarPU tasks.rec, or a scenario or a profile to simulate now."


def report(
    results: Annotated[
        Path,
        typer.Argument(metavar="RESULTS", help="Saved results, a profile, or a StarPU tasks.rec."),
    ],
    *,
    changes: SetOption = None,
    output: _Output = None,
    no_report: NoReportOption = False,
    as_json: JsonOption = False,
    profile: Annotated[
        bool, typer.Option("--profile", help="Print launches and transfers by region and codelet.")
    ] = False,
    export: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Export timelines: .json (Perfetto), .paje or .csv."),
    ] = None,
) -> None:
    """Draw the report of saved results again, or of a profile or a StarPU run as recorded.

    \b
    Examples:
      hetsim run cholesky --save before.hetsim
      hetsim report before.hetsim --export before.json
      hetsim report trace.json --set workload.range=step
      hetsim report tasks.rec -o recorded.html
    """
    from hetsim.cli.tables import print_result
    from hetsim.study import exports

    page = None if no_report else output or Path(f"{_label(str(results))}.html")
    for path in filter(None, [page, *(export or [])]):
        check_writable(path, keep=[results])
    for path in export or []:
        exports.check_export(path)
    result = _read(results, changes)
    if as_json:
        print(json.dumps(result.summary()), flush=True)
    if profile or not as_json:
        print_result(result, profile=profile, stderr=as_json)
    for path in export or []:
        say(f"exported: {', '.join(map(str, exports.export(result, path)))}")
    _write_page(result, page)


def compare(
    first: Annotated[str, typer.Argument(metavar="FIRST", help=_SOURCE)],
    second: Annotated[str, typer.Argument(metavar="SECOND", help="Likewise.")],
    *,
    output: _Output = None,
    no_report: NoReportOption = False,
    as_json: JsonOption = False,
) -> None:
    """Say what changed between two results, or between a recorded run and its simulation.

    \b
    Examples:
      hetsim compare before.hetsim after.hetsim
      hetsim compare tasks.rec replay.yaml -o replay.html
      hetsim compare starpu-cholesky starpu-replay
    """
    from hetsim.cli.tables import print_comparison
    from hetsim.study.comparison import side_by_side

    page = None if no_report else output or Path("comparison.html")
    if page:
        check_writable(page, keep=[Path(first), Path(second)])
    labels = [_label(first), _label(second)]
    if labels[0] == labels[1]:
        labels = [first, second] if first != second else ["first", "second"]
    result = side_by_side([_read_or_run(first), _read_or_run(second)], labels)
    if as_json:
        print(json.dumps(result.summary()), flush=True)
    else:
        print_comparison(result)
    _write_page(result, page)


def _label(source: str) -> str:
    return Path(source.removesuffix(".gz")).stem


def _recording(source: Path) -> Path | None:
    """The StarPU trace that this path, or a bundled name, stands for."""
    from hetsim.formats.bundled import bundled

    path = source if is_file(source) else bundled("traces").get(str(source), source)
    name = path.name.casefold().removesuffix(".gz")
    return path if name.endswith((".rec", "rec.tasks.csv")) else None


def _profile(source: Path) -> Path | None:
    """The profile that this path, or a bundled name, stands for."""
    from hetsim.formats.bundled import bundled

    path = source if is_file(source) else bundled("traces").get(str(source), source)
    return path if is_profile(path) else None


def _read(path: Path, changes: list[str] | None = None) -> "Result":
    from hetsim.study.comparison import recorded_result
    from hetsim.study.saved import load_result

    if profile := _profile(path):
        from hetsim.study import profile_record

        return profile_record.recorded_result(profile, parse_changes(changes))
    if changes:
        raise InputError("`--set` is for a profile here", Place(str(path)), "Use `hetsim run`.")
    trace = _recording(path)
    return recorded_result(trace) if trace else load_result(path)


def _read_or_run(source: str) -> "Result":
    from hetsim.formats.bundled import bundled
    from hetsim.study.run import run_scenario
    from hetsim.study.saved import is_saved_result

    if _recording(Path(source)) or (is_file(source) and is_saved_result(source)):
        return _read(Path(source))
    if not is_file(source) and source.strip().casefold() not in bundled("scenarios"):
        names = [*bundled("scenarios"), *(n for n in bundled("traces") if _recording(Path(n)))]
        similar = get_close_matches(source, names, n=1) if not Path(source).suffix else []
        fix = "Give saved results, a trace, a scenario's file, or a bundled scenario's name."
        fix = f"Did you mean the bundled '{similar[0]}'?" if similar else fix
        problem = "this is a folder" if Path(source).is_dir() else "there is no such file"
        raise InputError(problem, Place(source), fix)
    scenario = load(source)
    with progress() as update:
        return run_scenario(scenario, progress=update)


def _write_page(result: "Result", path: Path | None) -> None:
    if path:
        from hetsim.report.run.page import write_report

        write_report(result, path)
        say(f"report: {path}")
