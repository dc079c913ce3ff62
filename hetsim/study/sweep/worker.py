"""What a sweep's child process does with each point."""

import math
import os
import pickle
import shutil
import sys
import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from hetsim.analysis.result import Run
from hetsim.analysis.sweep import Outcome
from hetsim.analysis.tables import run_table
from hetsim.core.errors import HetsimError, InputError
from hetsim.core.graph import TaskGraph
from hetsim.core.platform import Platform
from hetsim.formats.document.node import Node
from hetsim.formats.loading import load_workload, workload_options
from hetsim.formats.native.platform_file import platform_from
from hetsim.formats.native.scenario_file import scenario_from
from hetsim.study.platform_changes import with_faster_links, with_faster_network
from hetsim.study.run import noting_warnings, run_scenario
from hetsim.study.sweep.point import FileSet, Point

T = TypeVar("T")


class _Latest(Generic[T]):
    """Keeps what was last loaded, and its warnings: neighbouring points mostly share it."""

    def __init__(self) -> None:
        self._kept: tuple[str, T, list[str]] | None = None

    def get(self, key: str, load: Callable[[], T], notes: list[str]) -> T:
        if self._kept is None or self._kept[0] != key:
            self._kept = None  # The old value is freed before the new one is loaded.
            own: list[str] = []
            with noting_warnings(own):
                self._kept = key, load(), own
        notes += self._kept[2]
        return self._kept[1]


class Simulator:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._platform = _Latest[Platform]()
        self._graph = _Latest[TaskGraph]()

    def outcome(self, point: Point) -> Outcome:
        notes: list[str] = []
        try:
            figures = _figures(self._run(point, notes))
        except (Exception, SystemExit) as error:  # Whatever went wrong, the other points go on.
            text = str(error) if isinstance(error, HetsimError) else repr(error)
            text = self._in_users_terms(text, point)
            return Outcome.failure(text, bad_input=isinstance(error, InputError))
        return Outcome.success(figures, [self._in_users_terms(note, point) for note in notes])

    def _run(self, point: Point, notes: list[str]) -> Run:
        machine = self._naming_the_models(point)
        workload = self._naming_the_copy(point.scenario["workload"], "trace", point.trace)
        platform = self._platform.get(point.platform_digest, lambda: platform_from(machine), notes)
        options = workload_options(workload, platform.rank_count)
        load = partial(_graph, workload, point, platform.rank_count)
        graph = self._graph.get(repr(options), load, notes)
        if point.link_speed != 1:
            platform = with_faster_links(platform, point.link_speed)
            platform = with_faster_network(platform, point.link_speed)
        choice = point.scheduler
        if point.code and point.code.is_object:
            policy = _unpickled(point.code.copy_in(self.folder))
            choice = replace(choice, policy=policy)
        elif point.code:
            name = f"{point.code.copy_in(self.folder)}:{choice.name.rpartition(':')[2]}"
            choice = replace(choice, name=name, label=choice.label or choice.name)
            if str(self.folder / point.code.digest) not in sys.path:
                sys.path.append(str(self.folder / point.code.digest))
        with noting_warnings(notes):
            scenario = scenario_from(point.scenario, platform, graph)
            return run_scenario(replace(scenario, schedulers=(choice,), workload=options)).runs[0]

    def _naming_the_models(self, point: Point) -> Node:
        pairs = zip((point.platform, *point.platform["nodes"]), point.models, strict=True)
        platform, *entries = (self._naming_the_copy(node, "models", files) for node, files in pairs)
        if not entries:
            return platform
        return platform.holding(platform.value | {"nodes": [entry.value for entry in entries]})

    def _naming_the_copy(self, node: Node, key: str, files: FileSet | None) -> Node:
        return node.holding(node.value | {key: str(files.copy_in(self.folder))}) if files else node

    def _in_users_terms(self, text: str, point: Point) -> str:
        for files in point.files:
            copy = files.copy_in(self.folder)
            text = text.replace(str(copy), str(files.path))
            text = text.replace(str(copy.parent), str(files.path.parent))
        return text


def _graph(workload: Node, point: Point, rank_count: int) -> TaskGraph:
    if point.trace and point.trace.is_object:
        graph: TaskGraph = _unpickled(Path(workload["trace"].value))
        return graph
    return load_workload(workload, rank_count)


def _unpickled(path: Path) -> Any:
    """The file is one that the sweep wrote itself, from an object of its caller's."""
    return pickle.loads(path.read_bytes())


def _figures(run: Run) -> dict[str, float]:
    timeline = run.timeline
    flops = [task_class.flops for task_class in timeline.classes]
    total = math.fsum(map(flops.__getitem__, timeline.steps.task_class[timeline.tasks].tolist()))
    columns = run_table([run.summary()])
    numbers = {name: value for name, (value,) in columns.items() if isinstance(value, int | float)}
    return numbers | {"flops": total}


def set_up(folder: Path, parent: int) -> None:
    _simulator(folder, parent)


def simulate_point(point: Point, folder: Path, parent: int) -> Outcome:
    """Runs in a child of the process `parent`, which has put the point's files in `folder`."""
    outcome = _simulator(folder, parent).outcome(point)
    sys.stdout.flush()
    return outcome


@cache
def _simulator(folder: Path, parent: int) -> Simulator:
    """Sets this process up, before its first point."""
    if os.name == "posix":
        os.setsid()  # This process then outlives a kill of the sweep's group, and can clean up.
    os.dup2(2, 1)  # What a user's scheduler prints must not mix with the sweep's results.
    warnings.simplefilter("ignore")  # Warnings go in the rows.
    threading.Thread(target=_exit_with, args=(parent, folder), daemon=True).start()
    return Simulator(folder)


def _exit_with(parent: int, folder: Path) -> None:
    """A sweep that is killed must not leave its files, or a point that never ends, behind."""
    while os.getppid() == parent:
        time.sleep(0.2)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)
