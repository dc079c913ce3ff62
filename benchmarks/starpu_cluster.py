"""Compares hetsim with the recorded runs of StarPU-MPI in SimGrid, and prints the error table.

python -m benchmarks.starpu_cluster ../shared/starpu [--set PARAMETER=VALUE]... [--jitter SEED]
"""

import argparse
import csv
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from random import Random

from benchmarks.starpu_simgrid import (
    GRADED_CHOLESKY,
    Comparison,
    Row,
    machine,
    summary_line,
)
from hetsim.apps import build_app
from hetsim.core.parameters import RuntimeChoice
from hetsim.core.platform import Fabric, Use
from hetsim.core.scenario import Scenario, SchedulerChoice
from hetsim.study.simulate import simulate

TILE = 960
LATENCY = 2e-6
JITTER = 1e-3


def cluster_rows(starpu: Path) -> list[Row]:
    with (starpu / "simgrid" / "cluster.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def scenario_of(
    starpu: Path, row: Row, parameters: Mapping[str, object], network_factor: float = 1.0
) -> Scenario:
    options = {
        "tiles": int(row["tiles"]),
        "tile": TILE,
        "priorities": row["scheduler"] in GRADED_CHOLESKY,
        "grid": {"rows": int(row["grid_rows"]), "columns": int(row["grid_columns"])},
    }
    network = Fabric(bandwidth=float(row["network_gb_s"]) * 1e9 * network_factor, latency=LATENCY)
    return Scenario(
        platform=replace(machine(starpu, row["machine"]), nodes=int(row["nodes"]), network=network),
        graph=build_app("cholesky", options),
        schedulers=(SchedulerChoice(row["scheduler"]),),
        use=Use(int(row["ncpu"]), int(row["ncuda"])),
        runtime=RuntimeChoice("starpu-simgrid", parameters),
    )


def compare(row: Row, scenario: Scenario) -> Comparison:
    """The error in bytes is that of the network's."""
    timeline = simulate(scenario, scenario.schedulers[0])
    return Comparison(
        row,
        timeline.makespan * 1e3 / float(row["makespan_ms"]) - 1,
        timeline.bytes_moved()["network"] / int(row["network_bytes"]) - 1,
    )


def print_tables(results: list[Comparison]) -> None:
    print("| rows | count | median | 90th percentile | worst | bytes, median | bias |")
    print("|---|---|---|---|---|---|---|")
    print(summary_line("all", results))
    for column in ("scheduler", "machine", "network_gb_s"):
        for value in sorted({result.row[column] for result in results}):
            label = f"{value} GB/s" if column == "network_gb_s" else value
            print(summary_line(label, [r for r in results if r.row[column] == value]))
    exact = sum(result.bytes_error == 0 for result in results)
    print(f"\nThe network's bytes are exact in {exact} of {len(results)} runs.")
    print("\n| worst rows | StarPU | makespan |\n|---|---|---|")
    for result in sorted(results, key=lambda r: abs(r.makespan_error), reverse=True)[:8]:
        row = result.row
        print(
            f"| {row['tiles']} tiles, {row['grid_rows']} x {row['grid_columns']} {row['machine']}, "
            f"{row['network_gb_s']} GB/s, {row['scheduler']} "
            f"| {float(row['makespan_ms']):.0f} ms | {100 * result.makespan_error:+.1f}% |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("starpu", type=Path, help="the folder that holds sampling/ and simgrid/")
    parser.add_argument("--set", action="append", default=[], help="ablate a runtime parameter")
    parser.add_argument(
        "--jitter", type=int, metavar="SEED", help="move each run's bandwidth by up to 0.1%%"
    )
    arguments = parser.parse_args()
    changes = dict(change.split("=") for change in arguments.set)
    parameters = {name: json.loads(value) for name, value in changes.items()}
    spread, rng = JITTER * (arguments.jitter is not None), Random(arguments.jitter)
    results = []
    for row in cluster_rows(arguments.starpu):
        factor = 1 + rng.uniform(-spread, spread)
        results.append(compare(row, scenario_of(arguments.starpu, row, parameters, factor)))
    print_tables(results)


if __name__ == "__main__":
    main()
