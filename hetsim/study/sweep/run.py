"""Runs the points of a grid that its table does not hold yet."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Protocol

from hetsim.analysis.sweep import Outcome, SweepResult
from hetsim.core.errors import InputError
from hetsim.formats.native.sweep_entry import cell
from hetsim.study.inputs import versions
from hetsim.study.run import Progress
from hetsim.study.sweep.grid import Grid
from hetsim.study.sweep.point import Point
from hetsim.study.sweep.pool import Answer, LocalWorkers
from hetsim.study.sweep.table import Table

_MOST_IN_FLIGHT = 4096  # enough for a large cluster, and few enough for its scheduler
_TICK_SECONDS = 0.5


class Workers(Protocol):
    def submit(self, point: Point, done: Callable[[Answer], None]) -> None: ...

    def check(self) -> None: ...

    def close(self) -> None: ...


class Sweep:
    """Creating a sweep reads its inputs and its table. Only `run` writes anything."""

    def __init__(self, grid: Grid, path: Path) -> None:
        self.grid = grid
        self._points = list(grid.points())
        valid = [point for point in self._points if isinstance(point, Point)]
        self.table = Table(
            path,
            grid.dimensions,
            [point.digest if isinstance(point, Point) else "" for point in self._points],
            repeats=any(point.scenario["repeats"].value not in (None, 1) for point in valid),
        )
        self.outcomes = self.table.finished()

    def run(
        self, *, jobs: int | None = None, cluster: str | None = None, progress: Progress
    ) -> SweepResult:
        outcomes, size = self.outcomes, self.grid.size
        waiting: dict[int, Point] = {}
        for index, point in enumerate(self._points):
            if isinstance(point, InputError):
                outcomes[index] = Outcome.failure(str(point), bad_input=True)
            elif index not in outcomes:
                waiting[index] = point
        failed = sum(bool(outcome.error) for outcome in outcomes.values())
        with ExitStack() as stack:
            workers = self._workers(jobs, cluster if waiting else None)
            stack.enter_context(closing(workers))
            append = stack.enter_context(self.table.appending(outcomes))
            for arrival in _arrivals(workers, waiting):
                if arrival is not None:
                    index, outcome = arrival
                    append(index, outcome)
                    outcomes[index] = outcome
                    failed += bool(outcome.error)
                progress(f"points ({failed:,} failed)" if failed else "points", len(outcomes), size)
        self.table.write(outcomes)
        document = self.grid.document
        return SweepResult(
            str(document["name"].value or Path(document.file).stem),
            self.grid.dimensions,
            tuple(outcomes[index] for index in range(size)),
            self._inputs(),
            self.grid.remarks,
        )

    def _workers(self, jobs: int | None, cluster: str | None) -> Workers:
        contents = self.grid.snapshot.contents
        if cluster is None:
            return LocalWorkers(contents, jobs)
        try:
            from hetsim.study.sweep.cluster import ClusterWorkers
        except ImportError as error:
            raise InputError(
                f"`--cluster` needs Dask distributed: {error}",
                fix="Install hetsim with its `cluster` extra, or `pip install distributed`.",
            ) from None
        return ClusterWorkers(contents, self.grid.engine, cluster)

    def _inputs(self) -> dict[str, str]:
        document = self.grid.document
        written = document.value | self.grid.changes
        swept = {key for axis in self.grid.axes for key in axis.keys}
        hidden = {"sweep", "name", "schedulers", *swept}
        fixed = {key: str(cell(value)) for key, value in written.items() if key not in hidden}
        files = {"scenario": document.file, "table": str(self.table.path)}
        return files | fixed | {"versions": versions()}


def _arrivals(
    workers: Workers, points: Mapping[int, Point]
) -> Iterator[tuple[int, Outcome] | None]:
    """Yields outcomes as they come. While none does, it yields None so that progress can show."""
    unsent = deque(points)
    answers: SimpleQueue[tuple[int, Answer]] = SimpleQueue()
    in_flight = 0

    def note(index: int, answer: Answer) -> None:
        answers.put((index, answer))

    while unsent or in_flight:
        if unsent and in_flight < _MOST_IN_FLIGHT and answers.empty():
            index = unsent.popleft()
            workers.submit(points[index], partial(note, index))
            in_flight += 1
            continue
        try:
            index, answer = answers.get(timeout=_TICK_SECONDS)
        except Empty:
            workers.check()
            yield None
            continue
        in_flight -= 1
        if (outcome := answer()) is None:
            unsent.appendleft(index)
        else:
            yield index, outcome
