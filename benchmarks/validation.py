"""Calibrates this machine, and prints predicted against real makespans for a fixed set of cases.

    python benchmarks/validation.py gpu      on a machine with a GPU and at least 8 cores
    python benchmarks/validation.py jacobi   the three steps of the OpenACC port
    python benchmarks/validation.py cpu      on two cores

Every case that runs is printed, as a row of a Markdown table.
"""

import argparse
import sys
import tempfile
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from hetsim.analysis.validation import Comparison
from hetsim.cli.main import main as hetsim
from hetsim.core.errors import HetsimError
from hetsim.formats.loading import load_scenario
from hetsim.study.validate import validate_scenario

ALL = "eager dmda dmdas ws"


@dataclass(frozen=True)
class Case:
    workload: dict[str, Any]
    schedulers: str
    cpus: int | None = 0  # None is every worker of the platform
    memory: str = ""
    scenario: str = "cholesky"  # the bundled one that the other fields change
    more: dict[str, Any] = field(default_factory=dict)

    def changes(self, platform: Path) -> dict[str, Any]:
        use = {"cpu_workers": self.cpus, "gpu_memory": self.memory or None, **self.more}
        return {
            "platform": str(platform.resolve()),
            "workload": self.workload,
            "schedulers": self.schedulers.split(),
            "use": {key: value for key, value in use.items() if value is not None},
        }

    @property
    def title(self) -> str:
        w = self.workload
        if self.scenario != "cholesky":
            return f"{self.scenario}, {w['iterations']} iterations"
        size = f"{w['tiles']} x {w['tile']}" if "tile" in w else f"{w['size']} / {w['blocks']}"
        return f"{w['app']} {size} {w['dtype'].replace('loat', '')}"


def tiled(app: str, tiles: int, tile: int) -> dict[str, Any]:
    dtype = "float64" if app == "lu" else "float32"
    return {"app": app, "tiles": tiles, "tile": tile, "dtype": dtype}


def jacobi(size: int, blocks: int, iterations: int) -> dict[str, Any]:
    options = {"size": size, "blocks": blocks, "iterations": iterations}
    return {"app": "jacobi", "dtype": "float32", **options}


CALIBRATIONS = {
    "gpu": (
        "--app cholesky --dtype float32 --tile 128 --tile 256 --tile 512 --tile 1024 --tile 1920",
        "--app lu --dtype float64 --tile 256 --tile 512 --tile 1024",
        "--app blackscholes --dtype float32 --tile 512 --tile 1024",
        "--app jacobi --dtype float32 --tile 1024 --tile 2048 --tile 4096",
    ),
    "jacobi": ("--app jacobi --dtype float32 --tile 4096",),
    "cpu": ("--app cholesky --dtype float64 --tile 640 --cpu-workers 2",),
}
CASES = {
    "gpu": (
        Case(tiled("cholesky", 10, 1920), "eager dmdas"),
        Case(tiled("cholesky", 14, 1024), ALL),
        Case(tiled("cholesky", 14, 1024), "dmda dmdas", memory="128 MiB"),
        Case(tiled("cholesky", 16, 512), "dmda ws"),
        Case(tiled("cholesky", 10, 1408), "dmda"),
        Case(tiled("lu", 8, 1024), "eager dmdas"),
        Case(tiled("lu", 8, 1024), "dmda ws", memory="192 MiB"),
        Case(tiled("lu", 10, 768), "dmda"),
        Case(tiled("lu", 6, 512), "dmda"),
        Case(tiled("blackscholes", 48, 1024), "eager dmda"),
        Case(tiled("blackscholes", 48, 768), "dmdas ws", memory="128 MiB"),
        Case(jacobi(4096, 1, 100), "eager dmda"),
        Case(jacobi(1024, 1, 100), "dmda"),
        Case(jacobi(4096, 4, 20), "dmdas ws", memory="96 MiB"),
        Case(tiled("cholesky", 14, 1024), "dmda", cpus=None),
        Case(tiled("cholesky", 20, 256), "dmda dmdas", cpus=None),
        Case(tiled("cholesky", 16, 128), "dmda", cpus=None),
        Case(tiled("lu", 14, 256), "dmda", cpus=7),
        Case(tiled("cholesky", 8, 1024), "eager ws", cpus=7),
        Case(tiled("cholesky", 12, 512), "eager ws", cpus=None, memory="32 MiB"),
        Case(tiled("lu", 8, 768), "eager ws", cpus=None),
        Case(tiled("blackscholes", 128, 512), "eager ws", cpus=None),
        Case(tiled("blackscholes", 32, 1024), "ws", cpus=7, memory="128 MiB"),
        Case(jacobi(2048, 4, 10), "eager dmda", cpus=4),
    ),
    "jacobi": (
        # The first step moves 256 MiB an iteration, so a few of them say as much.
        Case(jacobi(4096, 1, 40), "eager", scenario="jacobi-copy-every-kernel"),
        Case(jacobi(4096, 1, 1000), "eager", scenario="jacobi-data-region"),
        Case(jacobi(4096, 1, 1000), "eager", scenario="jacobi-tuned"),
    ),
    "cpu": (Case(tiled("cholesky", 9, 640) | {"dtype": "float64"}, ALL, cpus=2, more={"gpus": 0}),),
}
HEADER = (
    "| workload | CPUs | GPU memory | scheduler | tasks on CPUs: predicted, real "
    "| predicted, ms | real, ms | error | spread |\n|---|--:|--:|---|--:|--:|--:|--:|--:|"
)


def row(case: Case, each: Comparison) -> str:
    timeline = each.predicted.timeline
    bases = {basis for task_class in timeline.classes for basis in task_class.basis}
    cpus = sum(not timeline.nodes[worker.node].is_gpu for worker in timeline.workers)
    on_cpus = [run.timeline.tasks_on()["cpu"] for run in (each.predicted, each.typical)]
    cells = [
        case.title + ("" if bases <= {"measured", ""} else " †"),
        cpus,
        case.memory,
        each.predicted.scheduler,
        f"{on_cpus[0]}, {on_cpus[1]} of {len(timeline.tasks)}" if cpus else "",
        f"{each.predicted.makespan * 1e3:.1f}",
        f"{each.measured * 1e3:.1f}",
        f"{each.error:+.1%}",
        f"{each.spread:.0%}",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def measure(cases: tuple[Case, ...], platform: Path) -> list[Comparison]:
    print(HEADER)
    found: list[Comparison] = []
    for case in cases:
        try:
            scenario = load_scenario(case.scenario, case.changes(platform))
            comparisons = validate_scenario(scenario).comparisons
        except HetsimError as error:
            print(f"| {case.title} | failed: {error} |")
            continue
        found += comparisons
        print("\n".join(row(case, each) for each in comparisons), flush=True)
    return found


def summarise(found: list[Comparison]) -> None:
    print("\n† Some kernel sizes were not calibrated.")
    for name, shared in (("every task on the GPU", False), ("some tasks on CPUs", True)):
        own = [c for c in found if bool(c.typical.timeline.tasks_on()["cpu"]) == shared]
        if own:
            errors = [abs(each.error) for each in own]
            print(f"{name}: {len(own)} cases, median {median(errors):.1%}, worst {max(errors):.1%}")
    beyond = sum(abs(each.error) > max(0.15, each.spread) for each in found)
    print(f"beyond both 15% and their own spread: {beyond}")
    print(f"largest residual: {max((each.residual or 0 for each in found), default=0):.2g}")


def main() -> int:
    parser = argparse.ArgumentParser(description="Predicted against real makespans.")
    parser.add_argument("sets", nargs="+", choices=CASES)
    parser.add_argument("--platform", type=Path, help="keep the calibration in this file")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        platform = arguments.platform or Path(folder, "platform.yaml")
        for name in arguments.sets:
            for words in CALIBRATIONS[name]:
                with redirect_stdout(sys.stderr):
                    if status := hetsim(["calibrate", "-o", str(platform), *words.split()]):
                        return status
            summarise(measure(CASES[name], platform))
    return 0


if __name__ == "__main__":
    sys.exit(main())
