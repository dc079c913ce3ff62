"""`hetsim calibrate`."""

import signal
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hetsim.cli.output import printable, progress, say
from hetsim.core.errors import InputError, listing, warn
from hetsim.core.platform import Platform
from hetsim.core.units import format_bandwidth, format_power, format_time
from hetsim.formats.outputs import reserve

if TYPE_CHECKING:
    from hetsim.hardware.calibration import Timed


def calibrate(
    *,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="PLATFORM.yaml", help="The platform to write, or to add to."
        ),
    ] = Path("platform.yaml"),
    apps: Annotated[
        list[str] | None,
        typer.Option("--app", metavar="NAME", help="An app whose codelets to time. Default: all."),
    ] = None,
    tiles: Annotated[
        list[int] | None,
        typer.Option(
            "--tile",
            metavar="N",
            help="Time them on data of N x N elements: a tile, a block or Jacobi's whole mesh. "
            "Default: 256, 512 and 1024; for Jacobi, 1024 and 4096.",
        ),
    ] = None,
    dtypes: Annotated[
        list[str] | None,
        typer.Option("--dtype", metavar="NAME", help="float32 or float64. Default: both."),
    ] = None,
    scenarios: Annotated[
        list[str] | None,
        typer.Option(
            "--scenario", metavar="SCENARIO", help="Time exactly what this scenario needs."
        ),
    ] = None,
    cpu_workers: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Workers to keep busy. Default: a core each, less one a GPU."
        ),
    ] = None,
    cores_per_worker: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Group the cores into workers of N, with threaded BLAS. Default: a scenario's "
            "own, or 1.",
        ),
    ] = None,
    operators: Annotated[
        bool,
        typer.Option("--operators", help="Time PyTorch's operators, for the changes to a profile."),
    ] = False,
    quick: Annotated[bool, typer.Option("--quick", help="Take fewer samples.")] = False,
) -> None:
    """Measure this machine, and write it as a platform with its models.

    Adds to the file if it exists, and keeps what it has measured if it is interrupted.
    --app, --tile, --dtype and --scenario can be repeated.

    \b
    Examples:
      hetsim calibrate -o mine.yaml
      hetsim calibrate -o mine.yaml --app cholesky --tile 640 --quick
      hetsim calibrate -o mine.yaml --app jacobi --tile 8192 --dtype float32
      hetsim calibrate -o mine.yaml --app cholesky --tile 2048 --cores-per-worker 4
      hetsim calibrate -o mine.yaml --scenario cholesky
      hetsim calibrate -o mine.yaml --operators
    """
    from hetsim.apps.tiled import DTYPES
    from hetsim.core.operator_model import PREFIX
    from hetsim.hardware.builtin import REAL_APPS
    from hetsim.study.calibration.calibrate import Calibration, Settings, app_jobs, scenario_job

    jobs = [scenario_job(scenario) for scenario in scenarios or ()]
    if scenarios and not apps and (tiles or dtypes):
        raise InputError(
            "--tile and --dtype do not apply to --scenario, which has its own",
            fix="Leave them out, or name the apps that they are for with --app.",
        )
    if apps or tiles or dtypes or not (scenarios or operators):
        jobs += app_jobs(apps or REAL_APPS, tiles or (), dtypes or DTYPES)
    if cores_per_worker is not None:
        jobs = [replace(job, cores_per_worker=cores_per_worker) for job in jobs]
    calibration = Calibration(output, Settings(quick, cpu_workers, operators))
    page = output.with_suffix(".calibration.html")
    reserve(page)
    say(calibration.describe())
    rows: list[Timed] = []
    # A batch system ends a job with SIGTERM, which must keep the measurements as Ctrl-C does.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with progress() as update:
            platform = calibration.run(jobs, update, rows.append)
    except BaseException:
        if rows and calibration.is_saved:
            say(f"kept in {output}: {len(rows)} new measurements")
        raise
    finally:
        signal.signal(signal.SIGTERM, handler)
    if rows:
        _print_rows(rows)
    if operators:
        timed = [model for model in platform.models if model.codelet.startswith(PREFIX)]
        print(f"PyTorch's operators: {sum(len(model.history) for model in timed):,} measurements")
    _print_links(platform)
    if platform.unsteadiness is not None:
        print(f"host: the time of a short run deviates by {platform.unsteadiness:.0%}")
    _warn_of_unsteady(rows)
    say(f"platform: {output}")
    from hetsim.report.calibration.page import write_calibration_page

    write_calibration_page(platform, page)
    say(f"report: {page}")


def _print_rows(rows: Sequence["Timed"]) -> None:
    power = "power" if any(timed.row.power for timed in rows) else ""
    table = [
        ("codelet", "device", "dtype", "operand", "mean", "+/-", "launch", power, "n", "outliers")
    ]
    for timed in sorted(rows, key=lambda timed: (timed.model, timed.device, timed.row.dtype)):
        row = timed.row
        table.append(
            (
                printable(f"{timed.model} {timed.implementation}"),
                timed.device,
                row.dtype,
                row.shape.partition(" ")[0] + "".join(f", {each:g}" for each in row.arguments),
                format_time(row.mean),
                f"{row.deviation / (row.mean or 1):.0%}",
                format_time(row.launch, 3) if row.launch else "",
                format_power(row.power, 3) if row.power else "",
                str(row.count),
                f"{timed.outliers}, up to {format_time(row.slowest, 3)}" if timed.outliers else "",
            )
        )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _warn_of_unsteady(rows: Sequence["Timed"]) -> None:
    unsteady = (f"{t.model} on {t.device}" for t in rows if t.row.deviation > t.row.mean)
    if names := listing(dict.fromkeys(unsteady)):
        warn(
            f"the times of {names} deviate by more than their mean, so a few slow calls decide "
            "it; stop any other load, and calibrate again"
        )


def _print_links(platform: Platform) -> None:
    for link in platform.links:
        back = format_bandwidth(link.reverse_bandwidth or link.bandwidth)
        both = f", {format_bandwidth(link.total_bandwidth)} in all" if link.total_bandwidth else ""
        rates = f"{format_bandwidth(link.bandwidth)}, {back} back{both}"
        print(
            printable(f"{link.start} -> {link.end}: {rates}; latency {format_time(link.latency)}")
        )
    for gpu in platform.gpus:
        if gpu.staging_upload and gpu.staging_download:
            up, down = format_bandwidth(gpu.staging_upload), format_bandwidth(gpu.staging_download)
            print(printable(f"{gpu.name}: pageable memory is staged at {up} up, {down} down"))
        if gpu.power:
            idle, busy = format_power(gpu.power.idle, 3), format_power(gpu.power.busy, 3)
            print(printable(f"{gpu.name}: {idle} idle, {busy} busy ({gpu.power.basis})"))
