"""Predicts programs on one GPU from their profiles on another.

usage: python benchmarks/other_gpus.py FOLDER SOURCE TARGET

FOLDER/SOURCE has the profiles PROGRAM.base.json.gz, with the annotation `work`. FOLDER/TARGET has
measured.csv. TARGET is also the name of the platform that they are moved to.
"""

import csv
import sys
import warnings
from pathlib import Path
from statistics import median

import hetsim


def main(folder: Path, source: str, target: str) -> None:
    print("| program | measured, ms | predicted | error | range | high / low |")
    print("|---|--:|--:|--:|--:|--:|")
    errors = []
    for row in csv.DictReader((folder / target / "measured.csv").read_text().splitlines()):
        profile = folder / source / f"{row['program']}.base.json.gz"
        if row["variant"] == "base" and profile.exists():
            run = hetsim.run(profile, {"platform": target, "workload.range": "work"}).best
            measured, (low, high) = float(row["median_s"]), run.estimate
            errors.append(run.completion / measured - 1)
            print(
                f"| {row['program']} | {measured * 1e3:.1f} | {run.completion * 1e3:.1f} "
                f"| {errors[-1]:+.1%} | {low * 1e3:.1f} to {high * 1e3:.1f} | {high / low:.2f} |"
            )
    print(f"median error: {median(map(abs, errors)):.1%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]).absolute(), *sys.argv[2:4])
