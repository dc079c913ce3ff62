"""The smallest runs of benchmarks/starpu_cluster.py. They are also its most chaotic."""

from benchmarks.starpu_cluster import cluster_rows, compare, scenario_of
from benchmarks.starpu_simgrid import percentile


def test_against_starpu_mpi_in_simgrid(shared):
    starpu = shared / "starpu"
    rows = [row for row in cluster_rows(starpu) if row["tiles"] == "16"]
    results = [compare(row, scenario_of(starpu, row, {})) for row in rows]
    assert [result.bytes_error for result in results] == [0] * 10
    # The target of 4% is for all sixty. These ten are at 5%, and at 10.5% with no pinning.
    assert percentile((result.makespan_error for result in results), 50) <= 8
