"""A quick part of benchmarks/starpu_simgrid.py, held to the targets of the whole."""

import csv

from benchmarks.starpu_simgrid import compare, percentile, reference_rows


def test_against_starpus_simulator(shared):
    starpu = shared / "starpu"
    rows = [row for row in reference_rows(starpu, 20) if row["app"] == "cholesky_implicit"]
    results = [compare(starpu, row, {}) for row in rows[::2]]
    assert len(results) > 40
    assert percentile((result.makespan_error for result in results), 50) <= 3
    assert percentile((result.makespan_error for result in results), 90) <= 8
    assert percentile((result.bytes_error for result in results), 50) <= 5


def test_one_core_takes_starpus_overheads_exactly(shared):
    """With no races, the two differ only in microseconds a task."""
    with (shared / "starpu/simgrid/reference.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["group"] == "single_cpu"]
    errors = [compare(shared / "starpu", row, {}).makespan_error for row in rows]
    assert errors and max(map(abs, errors)) < 2e-5
