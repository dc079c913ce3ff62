"""A workload: named data, and an ordered program over them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import SupportsFloat, SupportsInt

from hetsim.core.errors import InputError, Place, suggest
from hetsim.core.limits import MAX_DATA, check_limit
from hetsim.core.memo import Memo
from hetsim.core.patterns import NameIndex
from hetsim.core.program import READ, WRITE, Datum, Kernel, Step, Task
from hetsim.core.steps import StepTable
from hetsim.core.units import parse_size, parse_time

ELEMENT_SIZES = {"float32": 4, "float64": 8, "int32": 4, "int64": 8, "uint8": 1}


class TaskGraph:
    """Dependencies follow from the order of the steps and their access modes, plus `after`."""

    def __init__(self, name: str = "graph") -> None:
        self.name = name
        self.data: list[Datum] = []
        self.steps = StepTable()
        self.file = ""
        # The names of the host threads and of the streams that steps refer to by number.
        self.threads: list[str] = []
        self.streams: list[str] = []
        # True where the program is its own schedule, so that no task runtime's overheads apply.
        self.self_scheduled = False
        # False where `after` is the whole truth, as in a recorded trace.
        self.infer_dependencies = True
        self.rank_count = 0  # how many nodes its data are laid out over, where it says so
        # The models to try for a codelet, in order, before the one of its own name.
        self.model_names: dict[str, tuple[str, ...]] = {}
        # What to pass to `hetsim calibrate` to obtain this workload's models.
        self.calibrate_arguments = ""
        self.planned = Memo()  # the parts of plans that were made of this graph
        self._data_by_name: dict[str, int] = {}
        self._name_index = NameIndex([])

    def add_data(
        self,
        name: str,
        size: SupportsFloat | str | None = None,
        *,
        shape: Sequence[SupportsInt] = (),
        dtype: str = "",
        owner: SupportsInt | None = None,
    ) -> str:
        """Declares a datum by its size, or by its shape and dtype. Returns its name.

        On a cluster, `owner` is the number of the node where it lives.
        """
        extents = tuple([int(extent) for extent in shape])
        if size is None:
            if not extents or dtype not in ELEMENT_SIZES:
                raise InputError(
                    f"datum '{name}' needs a size, or a shape and a dtype",
                    fix=f"The dtypes are {', '.join(ELEMENT_SIZES)}.",
                )
            size = math.prod(extents) * ELEMENT_SIZES[dtype]
        self.declare(Datum(name, parse_size(str(size)), extents, dtype, owner=_rank(owner)))
        return name

    def add_task(
        self,
        codelet: str,
        *,
        reads: Sequence[str] = (),
        writes: Sequence[str] = (),
        time: Mapping[str, SupportsFloat | str] | None = None,
        after: Iterable[SupportsInt] = (),
        priority: SupportsInt = 0,
        device: str = "",
        name: str = "",
        cores: SupportsInt = 1,
    ) -> int:
        """Appends a task, and returns the index by which a later `after` names it.

        Operands are the data read, then those only written. Times are seconds, or text
        with a unit. On a CPU, the task holds `cores` cores of one host.
        """
        if int(cores) < 1:
            raise InputError(f"a task cannot have {cores} cores", fix="Give 1 or more.")
        modes = {self.index_of(datum): READ for datum in _names(reads)}
        for datum in _names(writes):
            index = self.index_of(datum)
            modes[index] = modes.get(index, 0) | WRITE
        seconds = {
            key: parse_time(value if isinstance(value, str) else f"{value} s")
            for key, value in (time or {}).items()
        }
        kernel = Kernel(codelet, seconds, device=device, cores=int(cores))
        task = Task(kernel, tuple(modes), tuple(modes.values()), int(priority))
        task.name = name
        task.after = tuple([int(index) for index in after])
        return self.append(task)

    def declare(self, datum: Datum) -> int:
        """Adds a datum and returns its index."""
        if datum.name in self._data_by_name:
            raise InputError(f"datum '{datum.name}' is declared twice", fix="Rename one of them.")
        index = len(self.data)
        check_limit(index + 1, MAX_DATA, "data")
        self._data_by_name[datum.name] = index
        self.data.append(datum)
        return index

    def append(self, step: Step) -> int:
        """Adds a step and returns its index."""
        return self.steps.append(step)

    def index_of(self, name: str) -> int:
        index = self._data_by_name.get(name)
        if index is None:
            raise InputError(f"unknown datum '{name}'", fix=suggest(name, self._data_by_name))
        return index

    def matching(self, pattern: str) -> list[int]:
        """The datum of this name or, failing that, those that match it with * as a wildcard."""
        if pattern in self._data_by_name or "*" not in pattern:
            return [self.index_of(pattern)]
        if len(self._name_index.names) != len(self.data):
            self._name_index = NameIndex([datum.name for datum in self.data])
        found = self._name_index.matching(pattern)
        return found or [self.index_of(pattern)]

    def tasks(self) -> Iterator[Task]:
        return (step for step in self.steps if isinstance(step, Task))

    def name_of(self, index: int) -> str:
        step = self.steps[index]
        return step.name or f"{step.kernel.codelet if isinstance(step, Task) else 'step'}#{index}"

    def place_of(self, step: Step) -> Place | None:
        return self.place_at(step.line)

    def place_at(self, line: int) -> Place | None:
        return Place(self.file, line) if self.file else None


def _rank(node: SupportsInt | None) -> int:
    if node is not None and int(node) < 0:
        raise InputError(f"there is no node {node}", fix="Nodes are numbered from 0.")
    return -1 if node is None else int(node)


def _names(data: Sequence[str]) -> Sequence[str]:
    """A lone name must not be taken for a sequence of one-letter names."""
    return [data] if isinstance(data, str) else data
