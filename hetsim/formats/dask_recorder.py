"""Records the task graph of a Dask computation, with its tasks' times and results' sizes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

from hetsim.core.errors import InputError
from hetsim.core.graph import TaskGraph
from hetsim.core.program import READ, WRITE, Action, Datum, Directive, Kernel, Task
from hetsim.formats.graphs import write_graph


@contextmanager
def record_dask(path: str | Path | None = None) -> Iterator[TaskGraph]:
    """Yields a graph that gains the tasks of each `compute()` in the block, and saves it to `path`.

    It listens to Dask's threaded and synchronous schedulers. Times are best taken with one thread.
    """
    from dask.callbacks import Callback

    recorder = _Recorder()
    callback: Any = Callback
    with callback(start_state=recorder.start, pretask=recorder.before, posttask=recorder.after):
        yield recorder.graph
    if not recorder.graph.steps:
        raise InputError(
            "Dask ran no task in this block, on any of its local schedulers",
            fix='With a distributed Client, call compute(scheduler="threads", num_workers=1).',
        )
    if path is not None:
        write_graph(recorder.graph, path)


class _Recorder:
    """Dask calls these methods from the one thread that hands out its tasks."""

    def __init__(self) -> None:
        self.graph = TaskGraph("dask")
        self._data: dict[Any, int] = {}
        self._running: dict[Any, tuple[float, float]] = {}
        self._idle_since = perf_counter()

    def start(self, tasks: Any, state: Any) -> None:
        if self.graph.steps:
            self.graph.append(Directive(Action.WAIT))
        self._data = {key: self._declare(key, value) for key, value in state["cache"].items()}

    def before(self, key: Any, tasks: Any, state: Any) -> None:
        """Time in which no task runs is the program's or Dask's, and no worker can share it."""
        now = perf_counter()
        self._running[key] = now, 0.0 if self._running else now - self._idle_since

    def after(self, key: Any, result: Any, tasks: Any, state: Any, worker: Any) -> None:
        from dask.utils import key_split

        start, host_time = self._running.pop(key)
        kernel = Kernel(key_split(key), {"cpu": perf_counter() - start})
        reads = sorted(self._data[other] for other in state["dependencies"][key])
        is_needed = bool(state["dependents"][key])
        self._data[key] = self._declare(key, result, initialized=False, temporary=is_needed)
        modes = (READ,) * len(reads) + (WRITE,)
        # Dask ran the tasks in the order of its own priorities.
        task = Task(kernel, (*reads, self._data[key]), modes, -len(self.graph.steps))
        task.host_time = host_time
        self.graph.append(task)
        self._idle_since = perf_counter()

    def _declare(self, key: Any, value: Any, **kind: Any) -> int:
        from dask.sizeof import sizeof
        from dask.utils import key_split

        name = f"{key_split(key)}#{len(self.graph.data)}"
        return self.graph.declare(Datum(name, sizeof(value), **kind))
