"""Ordering a file's jobs by their dependencies, before they become the steps of a graph."""

from collections.abc import Iterable

from hetsim.core.dependencies import topological_order
from hetsim.core.graph import TaskGraph
from hetsim.core.program import Action, Directive


def dependency_order(file: str, jobs: Iterable[tuple[str, int, Iterable[int]]]) -> list[int]:
    """Keeps the jobs' order, except that whatever a job waits for comes before it.

    Each job gives its name, its line, and the positions of the jobs that it waits for.
    """
    graph = TaskGraph()
    graph.file, graph.infer_dependencies = file, False
    for name, line, earlier in jobs:
        step = Directive(Action.SYNC)
        step.name, step.line, step.after = name, line, tuple(earlier)
        graph.append(step)
    return list(topological_order(graph))
