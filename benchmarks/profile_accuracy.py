"""Predicts each real fix of a program from the profile of its `base` variant alone.

usage: python benchmarks/profile_accuracy.py FOLDER

FOLDER has measured.csv, the profiles PROGRAM.VARIANT.json.gz with the annotation `work`,
PROGRAM.base.cuda-only.json.gz, and optionally the host's platform.yaml.
"""

import csv
import statistics
import sys
import warnings
from pathlib import Path
from typing import Any

import hetsim

PINNED = {"data.pinned": True}
FIXES: dict[str, dict[str, Any]] = {
    "base": {},
    "pinned": PINNED,
    "overlap": PINNED | {"workload.rewrite.overlap_copies": True},
    "graph": {"workload.rewrite.graphs": True},
    "no-sync": {"workload.rewrite.drop_waits": True},
    "resident": {"workload.rewrite.keep_resident": True},
    **{f"streams-{count}": {"workload.rewrite.streams": count} for count in range(2, 9)},
}


def kernel_time(profile: Path) -> float:
    timeline = hetsim.run(profile).best.timeline
    return float((timeline.steps.end - timeline.steps.start)[timeline.tasks].sum())


def main(folder: Path) -> None:
    platform = {"platform": str(path)} if (path := folder / "platform.yaml").exists() else {}
    errors: dict[tuple[str, str], list[float]] = {}
    base_time: dict[str, float] = {}
    print("| program | variant | measured, ms | error | given `unprofiled` | CUDA activity alone |")
    print("|---|---|---|---|---|---|")
    for row in csv.DictReader((folder / "measured.csv").read_text().splitlines()):
        name, variant, measured = row["program"], row["variant"], float(row["median_s"])
        base, changed = (folder / f"{name}.{each}.json.gz" for each in ("base", variant))
        unprofiled = {"workload.unprofiled": f"{base_time.setdefault(name, measured)} s"}
        fix = (
            FIXES[variant]
            if variant in FIXES
            else {"speedups": kernel_time(base) / kernel_time(changed)}
        )
        work = {"workload.range": "work"}
        cells = []
        for column, profile, keys in (
            ("estimated", base, work),
            ("given `unprofiled`", base, work | unprofiled),
            ("CUDA activity alone", folder / f"{name}.base.cuda-only.json.gz", {}),
        ):
            if profile.exists():
                error = hetsim.run(profile, platform | keys | fix).best.completion / measured - 1
                errors.setdefault(("base" if variant == "base" else "fixes", column), []).append(
                    abs(error)
                )
                cells.append(f"{error:+.1%}")
        print(f"| {name} | {variant} | {measured * 1e3:.1f} | {' | '.join(cells)} |")
    for (kind, column), found in errors.items():
        print(f"{kind}, {column}: median {statistics.median(found):.1%}, worst {max(found):.1%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]).absolute())
