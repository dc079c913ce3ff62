"""Turns the handle addresses of a trace into data."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from hetsim.core.dependencies import AccessHistory
from hetsim.core.graph import TaskGraph
from hetsim.core.program import READ, SCRATCH, Datum
from hetsim.formats.starpu.jobs import Execution, Job, Registration

_DENSE = re.compile(r"[VMBT]([0-9]{1,12}(?:x[0-9]{1,12}){1,4})")
# A trace gives only the size of an element, and dense kernels work on reals.
_DTYPES = {4: "float32", 8: "float64"}


@dataclass
class _Use:
    """The datum that an address stands for at this point of the program."""

    datum: int
    later: list[Registration]  # StarPU reuses the address for these, in reverse order.
    history: AccessHistory = field(default_factory=AccessHistory)


class Handles:
    """Declares each datum in a graph when a task first uses it. Give the tasks in order."""

    def __init__(self, graph: TaskGraph, registrations: dict[int, list[Registration]]) -> None:
        self._graph = graph
        self._registrations: dict[tuple[int, int], list[Registration]] = {}
        for address, entries in registrations.items():
            for entry in reversed(entries):
                self._registrations.setdefault((address, entry.size), []).append(entry)
        self._uses: dict[tuple[int, int], _Use] = {}
        self._latest: dict[int, int] = {}
        self._names: dict[str, int] = {}
        self.unordered: list[Job] = []  # These use earlier tasks' data, yet list no dependency.

    def current(self, address: int) -> int | None:
        return self._latest.get(address)

    def operands(self, job: Job, run: Execution) -> tuple[int, ...]:
        data = []
        waits = False
        for address, size, mode in zip(job.handles, run.sizes, run.modes, strict=True):
            use = self._uses.get((address, size))
            if use is None or (use.later and self._is_registered_again(use, job, mode)):
                later = use.later if use else self._registrations.get((address, size), [])
                use = _Use(self._declare(address, size, mode, run, later), later)
                self._uses[address, size] = use
            if mode != SCRATCH:
                waits |= any(other != job.line for other in use.history.access(job.line, mode))
            self._latest[address] = use.datum
            data.append(use.datum)
        if waits and not job.after:
            self.unordered.append(job)
        return tuple(data)

    def _is_registered_again(self, use: _Use, job: Job, mode: int) -> bool:
        """If the address still meant the same datum, StarPU would have recorded a dependency."""
        history = use.history
        conflicting = history.previous if history.joins(mode) else history.current
        if mode == SCRATCH or not conflicting or job.line in history.current[-1:]:
            return False
        return set(_kernels_before(job)).isdisjoint(conflicting)

    def _declare(
        self, address: int, size: int, mode: int, run: Execution, later: list[Registration]
    ) -> int:
        entry = later.pop() if later else Registration("", size, "", has_home=mode != SCRATCH)
        name = entry.name or f"{address:x}"
        while name in self._names:
            self._names[name] += 1
            name = f"{name}#{self._names[name]}"
        self._names[name] = 1
        shape, dtype = _layout(
            (entry.description,) if entry.description else run.descriptions, size
        )
        # StarPU's own merges read private buffers that no recorded task has written.
        initialized = entry.has_home or bool(mode & READ)
        return self._graph.declare(
            Datum(name, size, shape, dtype, initialized=initialized, temporary=not entry.has_home)
        )


def _kernels_before(job: Job) -> Iterator[int]:
    """The lines of the kernels that a job waits for, directly or through StarPU's own jobs."""
    seen: set[int] = set()
    stack = list(job.after)
    while stack:
        other = stack.pop()
        if other.execution:
            yield other.line
        elif other.line not in seen:
            seen.add(other.line)
            stack.extend(other.after)


def _layout(descriptions: tuple[str, ...], size: int) -> tuple[tuple[int, ...], str]:
    """Shape and dtype, if the descriptions such as `M960x960x4` that fit this size agree."""
    matches = filter(None, map(_DENSE.fullmatch, descriptions))
    layouts = dict.fromkeys(tuple(map(int, match[1].split("x"))) for match in matches)
    fitting = [layout for layout in layouts if math.prod(layout) == size]
    if len(fitting) != 1:
        return (), ""
    return fitting[0][:-1], _DTYPES.get(fitting[0][-1], "")
