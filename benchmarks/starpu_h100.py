"""Predictions against real StarPU runs on an H100.

Usage: python benchmarks/starpu_h100.py [--all] [--no-traces] [--set PARAMETER=VALUE] [FOLDER]

FOLDER holds measured.csv, the sampling folders and traces/; by default ../shared/starpu/h100.
Each row's models are imported with all the traces. Nothing is fitted to the rows.
"""

import argparse
import csv
import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from hetsim.apps.cholesky import cholesky
from hetsim.apps.lu import lu
from hetsim.core.errors import HetsimWarning
from hetsim.core.parameters import RuntimeChoice
from hetsim.core.platform import Platform, Use
from hetsim.core.scenario import Scenario, SchedulerChoice
from hetsim.formats.starpu.sampling import import_platform
from hetsim.study.calibration.starpu_fit import refine
from hetsim.study.simulate import simulate

DATA = Path(__file__).resolve().parents[2] / "shared/starpu/h100"
DTYPES = {"float": "float32", "double": "float64"}


@dataclass(frozen=True)
class Outcome:
    row: dict[str, str]
    milliseconds: float
    uploaded: int
    downloaded: int

    @property
    def gpu_alone(self) -> bool:
        return float(self.row["tasks_cpu"]) == 0

    @property
    def time_error(self) -> float:
        return self.milliseconds / float(self.row["median_ms"]) - 1

    @property
    def bytes_error(self) -> float | None:
        moved = float(self.row["bytes_h2d"]) + float(self.row["bytes_d2h"])
        return (self.uploaded + self.downloaded) / moved - 1 if moved else None


def read_rows(folder: Path) -> list[dict[str, str]]:
    with (folder / "measured.csv").open() as file:
        return list(csv.DictReader(file))


def imported(folder: Path, models: str, *, traces: bool = True) -> Platform:
    platform = import_platform(folder / models, "h100")
    if not traces:
        return platform
    # One of the traces ran under a memory limit, which the fit warns of.
    with warnings.catch_warnings(action="ignore", category=HetsimWarning):
        return refine(platform, sorted(folder.glob("traces/*/tasks.rec*")))


def predict(
    row: dict[str, str], platform: Platform, changes: dict[str, float] | None = None
) -> Outcome:
    app = cholesky if row["app"] == "cholesky" else lu
    # StarPU's Cholesky sets priorities only under a scheduler that declares a range for them.
    priorities = app is lu or row["scheduler"] not in ("eager", "dmda")
    graph = app(int(row["tiles"]), int(row["tile_size"]), DTYPES[row["precision"]], priorities)
    names = ("getrf", "trsm_ll", "trsm_ru", "gemm") if app is lu else ()
    limit = row["gpu_mem_limit_mib"]
    scenario = Scenario(
        platform=platform,
        graph=graph,
        use=Use(int(row["ncpu"]), int(row["ncuda"]), int(limit) * 2**20 if limit else None),
        runtime=RuntimeChoice(values=changes or {}),
        model_names={name: f"starpu_dlu_lu_model_{name}_openblas" for name in names},
    )
    with warnings.catch_warnings(action="ignore", category=HetsimWarning):
        timeline = simulate(scenario, SchedulerChoice(row["scheduler"]))
    moved = timeline.bytes_moved()
    return Outcome(row, timeline.makespan * 1e3, moved["h2d"], moved["d2h"])


def print_summary(outcomes: list[Outcome]) -> None:
    print("| runs | rows | makespan error: median | worst | bytes error: median | worst |")
    print("|---|---|---|---|---|---|")
    groups = {
        "every task on the GPU": [o for o in outcomes if o.gpu_alone],
        "of those, with 256 MiB": [
            o for o in outcomes if o.gpu_alone and o.row["gpu_mem_limit_mib"]
        ],
        "CPUs ran some": [o for o in outcomes if not o.gpu_alone],
        "of those, with no GPU": [o for o in outcomes if o.row["ncuda"] == "0"],
    }
    for name, group in groups.items():
        times = [abs(o.time_error) for o in group]
        sizes = [abs(o.bytes_error) for o in group if o.bytes_error is not None]
        moved = f"{median(sizes):.1%} | {max(sizes):.1%}" if sizes else "none moved | "
        print(f"| {name} | {len(group)} | {median(times):.1%} | {max(times):.1%} | {moved} |")


def print_rows(outcomes: list[Outcome]) -> None:
    print("\n| app | CPUs + GPUs | MiB | scheduler | measured, ms | predicted | error | bytes |")
    print("|---|---|---|---|---|---|---|---|")
    for outcome in outcomes:
        row = outcome.row
        moved = "" if outcome.bytes_error is None else f"{outcome.bytes_error:+.0%}"
        print(
            f"| {row['app']} {row['tiles']} x {row['tile_size']} | {row['ncpu']} + {row['ncuda']} "
            f"| {row['gpu_mem_limit_mib']} | {row['scheduler']} "
            f"| {row['repeats_ms'].replace(';', ', ')} | {outcome.milliseconds:.0f} "
            f"| {outcome.time_error:+.0%} | {moved} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=DATA)
    parser.add_argument("--all", action="store_true", help="list every row, not the worst ones")
    parser.add_argument("--no-traces", action="store_true", help="import the models alone")
    parser.add_argument("--set", action="append", default=[], metavar="PARAMETER=VALUE")
    options = parser.parse_args()
    changes = {name: json.loads(value) for name, value in (item.split("=") for item in options.set)}
    rows = read_rows(options.folder)
    platforms = {
        models: imported(options.folder, models, traces=not options.no_traces)
        for models in dict.fromkeys(row["models"] for row in rows)
    }
    outcomes = [predict(row, platforms[row["models"]], changes) for row in rows]
    print_summary(outcomes)
    by_error = sorted(outcomes, key=lambda outcome: -abs(outcome.time_error))
    worst = [o for o in by_error if o.gpu_alone][:4] + [o for o in by_error if not o.gpu_alone][:4]
    print_rows(outcomes if options.all else worst)
    print("\nUploads with 256 MiB, 7 CPUs and the GPU:")
    for outcome in outcomes:
        row = outcome.row
        if row["gpu_mem_limit_mib"] and row["ncpu"] == "7" and outcome.gpu_alone:
            print(
                f"  {row['scheduler']}: {outcome.uploaded / 1e9:.1f} GB in "
                f"{outcome.milliseconds:.0f} ms; measured {float(row['bytes_h2d']) / 1e9:.1f} GB "
                f"in {float(row['median_ms']):.0f} ms"
            )


if __name__ == "__main__":
    main()
