"""The `.config`, `.bandwidth` and `.latency` files: what StarPU's schedulers assume of copies."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from hetsim.core.errors import InputError, Place
from hetsim.core.limits import MAX_MEMORIES, check_limit
from hetsim.formats.source import read_text
from hetsim.formats.starpu.lines import MICROSECOND, read_rows, rounded


@dataclass(frozen=True)
class Hardware:
    cores: int
    gpus: int  # CUDA devices
    numa_nodes: int
    other_devices: dict[str, int]  # by StarPU's name for their kind


@dataclass(frozen=True)
class Transfer:
    bandwidth: float
    latency: float


def read_config(path: Path) -> Hardware:
    """Goes by the labels, since their order differs between releases."""
    counts: dict[str, int] = {}
    for row in read_rows(path):
        label = re.match(r"Number of (\w+)", row.comment)
        if label is None:
            raise row.error("expected a count and its label, as in '12 # Number of CPUs'")
        counts[label[1]] = row.count(0, f"the number of {label[1]}")
    if "CPUs" not in counts:
        fix = "It needs a line such as '12 # Number of CPUs'."
        raise InputError("the number of CPUs is missing", Place(str(path)), fix)
    cores, gpus, numa_nodes = counts.pop("CPUs"), counts.pop("CUDA", 0), counts.pop("NUMA", 1)
    check_limit(gpus + 1, MAX_MEMORIES, "host memories and GPUs", Place(str(path)))
    counts.pop("Disk", None)
    return Hardware(cores, gpus, max(numa_nodes, 1), {k: n for k, n in counts.items() if n})


def read_transfers(
    bandwidth_file: Path, latency_file: Path, hardware: Hardware
) -> dict[tuple[int, int], Transfer]:
    """The measured pairs, by source and destination. 0 is host memory, and 1 + i is GPU i."""
    bandwidths = _read_matrix(bandwidth_file, hardware)
    latencies = _read_matrix(latency_file, hardware)
    return {
        pair: Transfer(rounded(bandwidth / MICROSECOND), rounded(latencies[pair] * MICROSECOND))
        for pair, bandwidth in bandwidths.items()
        if bandwidth > 0 and pair in latencies
    }


def _read_matrix(path: Path, hardware: Hardware) -> dict[tuple[int, int], float]:
    # Each NUMA node has a row of its own, though by default StarPU keeps all data in the first.
    indices = [0, *range(hardware.numa_nodes, hardware.numa_nodes + hardware.gpus)]
    rows = read_rows(path)
    if rows and not _has_row_per_numa_node(path, rows[0].words, hardware):
        indices = list(range(1 + hardware.gpus))
    if len(rows) <= indices[-1]:
        raise InputError(
            f"{len(rows)} rows are too few for host memory and {hardware.gpus} GPUs",
            Place(str(path)),
            "The bus files of one host must come from one calibration.",
        )
    matrix = {}
    for source, row in enumerate(rows[index] for index in indices):
        if len(row.words) <= indices[-1]:
            raise row.error(f"this row has {len(row.words)} values; {indices[-1] + 1} are needed")
        for destination, column in enumerate(indices):
            if source != destination and not math.isnan(row.number(column, "a value")):
                matrix[source, destination] = row.amount(column, "a value")
    return matrix


def _has_row_per_numa_node(path: Path, first_row: list[str], hardware: Hardware) -> bool:
    """Recent releases name the columns. Before that, only their number tells."""
    header = read_text(path).lstrip().partition("\n")[0]
    if "NUMA" in header:
        return header.count("NUMA") > 1
    measured = sum("nan" not in word.lower() for word in first_row)
    return measured >= hardware.numa_nodes + hardware.gpus + sum(hardware.other_devices.values())
