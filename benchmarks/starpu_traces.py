"""Replays StarPU's traced runs on the machines that they ran on, against their recorded times.

    python benchmarks/starpu_traces.py ../shared/starpu

Each trace is replayed under its own scheduler, with the platform's models and with its own
durations. The recorded time runs from the first submission to the end of the last task.
"""

import csv
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any

import hetsim
from hetsim.formats.native.platform_file import write_platform
from hetsim.formats.starpu.recorded import recorded_timeline
from hetsim.formats.starpu.sampling import import_platform


def traced_runs(starpu: Path, scratch: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each trace's folder, and its scenario without the workload."""
    for row in csv.DictReader((starpu / "simgrid/traces/index.csv").read_text().splitlines()):
        platform = scratch / f"{row['machine']}.yaml"
        if not platform.exists():
            write_platform(import_platform(starpu / "sampling", row["machine"]), platform)
        scenario = {
            "platform": platform,
            "runtime": "starpu-simgrid",
            "schedulers": row["scheduler"],
        }
        yield starpu / "simgrid/traces" / row["trace"], scenario
    for row in csv.DictReader((starpu / "h100/traces/index.csv").read_text().splitlines()):
        use: dict[str, Any] = {"cpu_workers": int(row["ncpu"])}
        if row["gpu_mem_limit_mib"]:
            use["gpu_memory"] = f"{row['gpu_mem_limit_mib']} MiB"
        scenario = {"platform": "h100-starpu", "use": use, "schedulers": row["scheduler"]}
        yield starpu / "h100/traces" / row["folder"], scenario


def main() -> None:
    warnings.simplefilter("ignore")
    errors: dict[str, list[float]] = {"models": [], "trace": []}
    print(f"{'':44}{'recorded, ms':>13}{'models':>9}{'trace':>9}")
    with TemporaryDirectory() as scratch:
        for folder, scenario in traced_runs(Path(sys.argv[1]).resolve(), Path(scratch)):
            trace = next(folder.glob("tasks.rec*"))
            recorded = recorded_timeline(trace).makespan
            for durations, found in errors.items():
                result = hetsim.run(
                    scenario | {"workload": {"trace": trace, "durations": durations}}
                )
                found.append(result.runs[0].makespan / recorded - 1)
            both = "".join(f"{found[-1]:+9.1%}" for found in errors.values())
            print(f"{folder.name:44}{recorded * 1e3:13.1f}{both}", flush=True)
    for name, summary in (("median", median), ("mean", fmean), ("largest", max)):
        both = "".join(f"{summary([abs(e) for e in found]):9.1%}" for found in errors.values())
        print(f"{name + ' absolute error':57}{both}")


if __name__ == "__main__":
    main()
