"""Calibrates this machine, and prints predicted against real times for fixed sets of cases.

    python benchmarks/validation.py blind --save a.json   with a GPU and at least 12 cores
    python benchmarks/validation.py gpu                   likewise; these cases shaped the model
    python benchmarks/validation.py jacobi                the three steps of the OpenACC port
    python benchmarks/validation.py cpu                   on two cores
    python benchmarks/validation.py a.json b.json         sums up the saved runs of several hosts

Every case that runs is printed, as a row of a Markdown table. Times are completions. The same runs
of the built-in apps are also predicted from the bundled platform of the GPU, and on an H100 or an
H200 with the times of the other of the two.
"""

import argparse
import json
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import hetsim
from hetsim.analysis.run import Run
from hetsim.analysis.validation import ValidatedRun
from hetsim.core.errors import HetsimError, HetsimWarning
from hetsim.loading.scenario import load_scenario
from hetsim.study.calibration.calibrate import (
    Calibration,
    Request,
    Settings,
    app_jobs,
    scenario_job,
)
from hetsim.study.calibration.overheads import this_build
from hetsim.study.validate import validate_scenario

CODELETS = Path(__file__).resolve().parent / "codelets"
OTHER_GPU = {"h100": "h200", "h200": "h100"}
Record = dict[str, Any]  # one case under one scheduler, as it is saved


@dataclass(frozen=True)
class Case:
    workload: dict[str, Any] | None  # None leaves the scenario's own
    schedulers: str
    cpus: int | None = 0  # None is every worker of the platform
    memory: str = ""
    scenario: str = "cholesky"  # the one that the other fields change
    more: dict[str, Any] = field(default_factory=dict)

    def changes(self, platform: Path | str) -> dict[str, Any]:
        use = {"cpu_workers": self.cpus, "gpu_memory": self.memory or None, **self.more}
        return {
            "platform": str(platform),
            **({"workload": self.workload} if self.workload else {}),
            "schedulers": self.schedulers.split(),
            "use": {key: value for key, value in use.items() if value is not None},
        }

    def job(self) -> Request:
        if self.workload is None:
            return scenario_job(self.scenario)
        return app_jobs(*([each] for each in self.kernels))[0]

    @property
    def kernels(self) -> tuple[Any, ...]:
        """Cases that agree in this need the same calibration."""
        w = self.workload
        return (w["app"], w.get("tile") or w["size"], w["dtype"]) if w else (self.scenario,)

    @property
    def title(self) -> str:
        w = self.workload
        if w is None:
            return f"own codelets: {Path(self.scenario).stem}"
        if self.scenario != "cholesky":
            return f"{self.scenario}, {w['iterations']} iterations"
        size = f"{w['tiles']} x {w['tile']}" if "tile" in w else f"{w['size']} / {w['blocks']}"
        return f"{w['app']} {size} {w['dtype'].replace('loat', '')}"


def tiled(app: str, tiles: int, tile: int, bits: int, **options: int) -> dict[str, Any]:
    return {"app": app, "tiles": tiles, "tile": tile, "dtype": f"float{bits}", **options}


def jacobi(size: int, iterations: int, bits: int = 32) -> dict[str, Any]:
    options = {"size": size, "blocks": 1, "iterations": iterations}
    return {"app": "jacobi", "dtype": f"float{bits}", **options}


def own(name: str, schedulers: str, cpus: int | None = 0, memory: str = "") -> Case:
    return Case(None, schedulers, cpus, memory, str(CODELETS / f"{name}.yaml"))


# Each group of a set is calibrated, and its cases are run straight after that.
SETS: dict[str, list[tuple[Case, ...]]] = {
    "gpu": [
        (
            Case(tiled("cholesky", 10, 1280, 64), "dmdas lws"),
            Case(tiled("cholesky", 10, 1280, 64), "dmda", memory="320 MiB"),
            Case(tiled("cholesky", 18, 384, 64), "eager dmdar"),
            Case(tiled("cholesky", 18, 384, 64), "dmda", memory="48 MiB"),
            Case(tiled("cholesky", 14, 384, 64), "eager ws", cpus=None),
            Case(tiled("cholesky", 14, 384, 64), "lws prio", cpus=6),
            Case(tiled("cholesky", 10, 384, 64), "eager dmdas", cpus=11, more={"gpus": 0}),
        ),
        (
            Case(tiled("lu", 9, 896, 32), "prio dmda"),
            Case(tiled("lu", 9, 896, 32), "eager", memory="96 MiB"),
            Case(tiled("lu", 13, 192, 32), "ws"),
            Case(tiled("lu", 13, 192, 32), "dmda eager", cpus=None),
            Case(tiled("lu", 13, 192, 32), "dmdas lws", cpus=5),
            Case(tiled("lu", 6, 896, 32), "eager", cpus=6),
        ),
        (
            own("python-small", "eager"),
            own("python-small", "dmda ws", cpus=6),
            own("python-large", "dmda"),
            own("python-large", "eager", memory="48 MiB"),
            own("cuda", "eager"),
            own("cuda", "dmdas", memory="32 MiB"),
            own("cuda", "eager", cpus=4),
        ),
        (
            Case(tiled("qr", 5, 640, 64), "dmdas"),
            Case(tiled("qr", 4, 640, 64), "ws", cpus=4),
            Case(tiled("vector", 20, 640, 64, iterations=8), "eager", memory="64 MiB"),
            Case(tiled("vector", 20, 640, 64, iterations=8), "dmda ws", cpus=6),
            Case(tiled("blackscholes", 40, 640, 64), "ws"),
            Case(tiled("blackscholes", 40, 640, 64), "eager", cpus=8),
        ),
        (
            Case(tiled("gemm", 5, 1664, 32), "eager"),
            Case(tiled("gemm", 5, 1664, 32), "dmdar", memory="256 MiB"),
            Case(jacobi(1664, 200), "dmda"),
            Case(tiled("compact", 24, 1664, 32), "dmda"),
        ),
    ],
    # Written after the model and its ranges were fixed. Nothing may be fitted to these.
    "blind": [
        (
            Case(tiled("cholesky", 17, 352, 32), "prio dmda"),
            Case(tiled("cholesky", 14, 352, 32), "ws", memory="24 MiB"),
            Case(tiled("cholesky", 15, 352, 32), "eager dmdar", cpus=None),
            Case(tiled("cholesky", 12, 352, 32), "lws ws", cpus=3),
            Case(tiled("cholesky", 11, 352, 32), "prio", cpus=8, more={"gpus": 0}),
            Case(tiled("cholesky", 10, 1216, 64), "ws dmdas"),
            Case(tiled("cholesky", 9, 1216, 64), "dmdar", memory="256 MiB"),
        ),
        (
            Case(tiled("lu", 10, 480, 64), "lws dmda"),
            Case(tiled("lu", 11, 480, 64), "eager", memory="112 MiB"),
            Case(tiled("lu", 10, 480, 64), "prio dmdas", cpus=12),
            Case(tiled("lu", 9, 480, 64), "eager ws", cpus=4),
            Case(tiled("lu", 7, 1472, 32), "prio dmdar"),
            Case(tiled("lu", 7, 1472, 32), "lws dmda", memory="224 MiB"),
        ),
        (
            Case(tiled("gemm", 6, 928, 64), "eager dmdas"),
            Case(tiled("gemm", 6, 928, 64), "lws", memory="300 MiB"),
            Case(tiled("gemm", 8, 336, 32), "dmda"),
            Case(tiled("gemm", 9, 336, 32), "ws dmdar", cpus=7),
            Case(tiled("qr", 8, 384, 32), "lws dmdas"),
            Case(tiled("qr", 7, 384, 32), "ws dmda", cpus=5),
        ),
        (
            Case(tiled("vector", 10, 1040, 32, iterations=20), "eager"),
            Case(tiled("vector", 16, 1040, 32, iterations=5), "ws dmdar", memory="80 MiB"),
            Case(tiled("vector", 15, 1040, 32, iterations=8), "prio dmda", cpus=9),
            Case(tiled("blackscholes", 56, 780, 32), "lws"),
            Case(tiled("blackscholes", 56, 780, 32), "eager", cpus=7),
        ),
        (
            Case(jacobi(1856, 220, 64), "lws dmdar"),
            Case(tiled("compact", 44, 1180, 64), "dmda"),
            Case(tiled("compact", 44, 1180, 64), "lws", cpus=5),
        ),
        (own("arguments", "dmda"), own("arguments", "ws dmdar", cpus=10)),
    ],
    "jacobi": [
        (
            # The first step moves 256 MiB an iteration, so a few of them say as much.
            Case(jacobi(4096, 40), "eager", scenario="jacobi-copy-every-kernel"),
            Case(jacobi(4096, 1000), "eager", scenario="jacobi-data-region"),
            Case(jacobi(4096, 1000), "eager", scenario="jacobi-tuned"),
        )
    ],
    "cpu": [
        (Case(tiled("cholesky", 9, 640, 64), "eager dmda dmdas ws", cpus=2, more={"gpus": 0}),)
    ],
}
HEADER = (
    "| workload | CPUs | GPU memory | scheduler | tasks on CPUs: predicted, real | real, ms "
    "| spread | calibrated | bundled | carried |\n|---|--:|--:|---|--:|--:|--:|--:|--:|--:|"
)
SOURCES = ("calibrated", "bundled", "carried")


def prediction(run: Run | None) -> list[float] | None:
    """The completion, and the ends of its range."""
    if run is None or run.estimate is None:
        return None
    return [run.completion, run.estimate.low, run.estimate.high]


def carried(case: Case, each: ValidatedRun) -> Run | None:
    kind = each.predicted.timeline.nodes[-1].kind
    if kind not in OTHER_GPU or case.workload is None or case.cpus != 0:
        return None
    keys = {"schedulers": [each.predicted.scheduler], "platform.gpus.0.kind": kind}
    return hetsim.run(case.scenario, case.changes(OTHER_GPU[kind]) | keys).best


def record_of(case: Case, each: ValidatedRun) -> Record:
    timeline = each.predicted.timeline
    return {
        "workload": case.title,
        "cpus": sum(not timeline.nodes[worker.node].is_gpu for worker in timeline.workers),
        "gpus": sum(node.is_gpu for node in timeline.nodes),
        "memory": case.memory,
        "scheduler": each.predicted.scheduler,
        "tasks": len(timeline.tasks),
        "on_cpus": [run.timeline.tasks_on()["cpu"] for run in (each.predicted, each.typical)],
        "real": [run.completion for run in each.real],
        "residual": each.residual or 0.0,
        "calibrated": prediction(each.predicted),
        "bundled": prediction(each.bundled),
        "carried": prediction(carried(case, each)),
    }


def spread(record: Record) -> float:
    return (max(record["real"]) - min(record["real"])) / median(record["real"])


def error(record: Record, source: str) -> float:
    return record[source][0] / median(record["real"]) - 1


def holds(record: Record, source: str) -> bool:
    _, low, high = record[source]
    return low <= median(record["real"]) <= high


def row(record: Record) -> str:
    def cell(source: str) -> str:
        figure, low, high = (f"{seconds * 1e3:.1f}" for seconds in record[source])
        missed = "" if holds(record, source) else ", missed"
        return f"{figure} ({low} to {high}) {error(record, source):+.1%}{missed}"

    predicted, real = record["on_cpus"]
    cells = [
        *(record[key] for key in ("workload", "cpus", "memory", "scheduler")),
        f"{predicted}, {real} of {record['tasks']}" if record["cpus"] else "",
        f"{median(record['real']) * 1e3:.1f}",
        f"{spread(record):.0%}",
        *(cell(source) if record[source] else "" for source in SOURCES),
    ]
    return f"| {' | '.join(map(str, cells))} |"


def measure(cases: Sequence[Case], platform: Path) -> Iterator[Record]:
    jobs = [case.job() for case in {case.kernels: case for case in cases}.values()]
    workers = None if any("gpus" not in case.more for case in cases) else cases[0].cpus
    Calibration(platform, Settings(cpu_workers=workers)).run(jobs, lambda *_: None, lambda _: None)
    for case in cases:
        try:
            scenario = load_scenario(case.scenario, case.changes(platform))
            validation = validate_scenario(scenario, check_drift=False)
        except HetsimError as failure:
            print(f"| {case.title} | failed: {failure} |")
            continue
        yield from (record_of(case, each) for each in validation.comparisons)


def summarise(records: Sequence[Record]) -> None:
    print("\n| predicted from | runs | cases | range held | high / low, median ", end="")
    print("| error, median | worst | bias |\n|---|---|--:|--:|--:|--:|--:|--:|")
    groups = {
        "all": records,
        "every task on the GPU": [each for each in records if not each["on_cpus"][1]],
        "CPUs ran some": [each for each in records if each["on_cpus"][1]],
    }
    for source in SOURCES:
        for name, group in groups.items():
            if own := [each for each in group if each[source]]:
                errors = [error(each, source) for each in own]
                held = sum(holds(each, source) for each in own) / len(own)
                width = median(each[source][2] / each[source][1] for each in own)
                print(
                    f"| {source} | {name} | {len(own)} | {held:.0%} | {width:.2f} "
                    f"| {median(map(abs, errors)):.1%} | {max(map(abs, errors)):.1%} "
                    f"| {median(errors):+.1%} |"
                )
    if records:
        print(f"\nthe real runs' own spread, at the median: {median(map(spread, records)):.1%}")
        print(f"largest residual: {max(each['residual'] for each in records):.2g}")


def main() -> int:
    parser = argparse.ArgumentParser(description="Predicted against real times.")
    parser.add_argument("sets", nargs="+", help=f"{', '.join(SETS)}, or files from --save")
    parser.add_argument("--platform", type=Path, help="keep the calibration in this file")
    parser.add_argument("--save", type=Path, help="write each result to this file as it comes")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", HetsimWarning)
    records: list[Record] = []
    print(f"{this_build()}\n\n{HEADER}")
    with tempfile.TemporaryDirectory() as folder:
        platform = (arguments.platform or Path(folder, "platform.yaml")).resolve()
        for name in arguments.sets:
            if name in SETS:
                found = (each for cases in SETS[name] for each in measure(cases, platform))
            elif Path(name).is_file():
                found = json.loads(Path(name).read_text())
            else:
                parser.error(f"'{name}' is neither a set nor a file")
            for record in found:
                records.append(record)
                print(row(record), flush=True)
                if arguments.save:
                    arguments.save.write_text(json.dumps(records))
    summarise(records)
    return 0


if __name__ == "__main__":
    sys.exit(main())
