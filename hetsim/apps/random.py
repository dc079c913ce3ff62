"""Seeded layered graphs, for people who design schedulers. They need no models."""

import math
from random import Random

from hetsim.apps.tiled import check_options
from hetsim.core.errors import InputError
from hetsim.core.graph import TaskGraph
from hetsim.core.limits import MAX_DATA, MAX_EDGES, MAX_STEPS, check_limit
from hetsim.core.program import READ, WRITE, Datum, Kernel, Task
from hetsim.core.units import parse_size, parse_time

# Like tasks share a kernel, as in a real program, so the cost per task stays flat.
_KINDS = 64


def random(
    *,
    layers: int = 10,
    width: int = 10,
    inputs: int = 2,
    cpu_time: str = "10 ms",
    gpu_time: str = "1 ms",
    size: int | str = "4 MiB",
    spread: float = 0.5,
    seed: int = 0,
) -> TaskGraph:
    """A seeded random graph of layers, with given CPU and GPU times.

    Each task writes one datum and reads `inputs` of the layer before. Times and sizes are
    log-normal about the given means, with sigma `spread`, and independent of each other.
    """
    check_options("float32", layers=layers, width=width, inputs=inputs)
    inputs = min(inputs, width)
    check_limit(layers * width, MAX_STEPS, "tasks")
    check_limit((layers + 1) * width, MAX_DATA, "data")
    check_limit(layers * width * inputs, MAX_EDGES, "dependencies")
    if not 0 <= spread <= 3:
        raise InputError(f"`spread` cannot be {spread}", fix="Give a number from 0 to 3.")
    means = {"cpu": parse_time(cpu_time), "gpu": parse_time(gpu_time)}
    mean_size = parse_size(size)
    generator = Random(seed)

    def factor() -> float:
        return math.exp(generator.gauss(-(spread**2) / 2, spread))

    kinds = [
        (
            Kernel("work", {family: mean * factor() for family, mean in means.items()}),
            round(mean_size * factor()),
        )
        for _ in range(_KINDS)
    ]
    graph = TaskGraph(f"random, {layers} layers of {width}, seed {seed}")
    before = [graph.declare(Datum(f"d[0,{n}]", generator.choice(kinds)[1])) for n in range(width)]
    modes = (READ,) * inputs + (WRITE,)
    for layer in range(1, layers + 1):
        outputs = []
        for n in range(width):
            kernel, output_size = generator.choice(kinds)
            name = f"d[{layer},{n}]"
            datum = Datum(name, output_size, initialized=False, temporary=layer < layers)
            outputs.append(graph.declare(datum))
            graph.append(Task(kernel, (*generator.sample(before, inputs), outputs[-1]), modes))
        before = outputs
    return graph
