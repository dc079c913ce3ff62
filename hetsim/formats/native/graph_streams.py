"""Host threads and streams in graph files, where they go by name."""

from typing import Any

from hetsim.core.errors import InputError, suggest
from hetsim.core.graph import TaskGraph
from hetsim.core.program import Step
from hetsim.formats.document import fields
from hetsim.formats.document.node import Node
from hetsim.formats.document.validation import scalars
from hetsim.formats.native.graph_entries import IssueEntry

DEFAULT_STREAM = "default"
_MAIN_THREAD = "main"
_TIMES = ("host_time", "launch_time", "delay")
_KEYS = frozenset(IssueEntry.__struct_fields__)


def read_issue(node: Node) -> dict[str, Any]:
    """How a step is issued, by the fields of Step. Its thread and its stream are still names."""
    values = {} if _KEYS.isdisjoint(node.value) else scalars(node, IssueEntry)
    if values.get("launch_time", 0.0) > values.setdefault(
        "host_time", values.get("launch_time", 0.0)
    ):
        problem = "`launch_time` is a part of `host_time`, so it cannot be longer"
        raise node["launch_time"].error(problem, "Raise `host_time`, or leave it out.")
    return {key: value for key, value in values.items() if value}


class Issuer:
    """Numbers threads and streams, and orders the legacy default stream as CUDA does."""

    def __init__(self, graph: TaskGraph, non_blocking: tuple[str, ...]) -> None:
        self._graph = graph
        self._non_blocking = non_blocking
        self._threads = {_MAIN_THREAD: 0}
        self._streams: dict[str, int] = {}
        self._last_default: tuple[int, ...] = ()
        self._since_default: dict[str, int] = {}  # the last step of each blocking stream

    def issue(self, step: Step, values: dict[str, Any]) -> None:
        """Completes the step that is about to be appended to the graph."""
        for key, value in values.items():
            if key == "thread":
                value = self._threads.setdefault(value, len(self._threads))
            elif key == "stream":
                step.after += self._implied(value, len(self._graph.steps))
                value = self._streams.setdefault(value, len(self._streams))
            setattr(step, key, value)

    def _implied(self, stream: str, index: int) -> tuple[int, ...]:
        if stream in self._non_blocking:
            return ()
        if stream == DEFAULT_STREAM:
            earlier = tuple(self._since_default.values())
            self._last_default, self._since_default = (index,), {}
            return earlier
        is_first = stream not in self._since_default
        self._since_default[stream] = index
        return self._last_default if is_first else ()

    def finish(self) -> None:
        for name in self._non_blocking:
            if name not in self._streams:
                problem = f"`non_blocking` names the stream '{name}', which no step is on"
                raise InputError(problem, fix=suggest(name, self._streams))
        if self._streams or len(self._threads) > 1:
            self._graph.threads, self._graph.streams = list(self._threads), list(self._streams)


def issue_entry(graph: TaskGraph, step: Step) -> dict[str, Any]:
    """The reverse of `read_issue`."""
    entry: dict[str, Any] = {}
    if step.stream >= 0:
        entry["stream"] = graph.streams[step.stream]
    if graph.threads and graph.threads[step.thread] != _MAIN_THREAD:
        entry["thread"] = graph.threads[step.thread]
    return entry | {key: time_text(getattr(step, key)) for key in _TIMES if getattr(step, key)}


def time_text(seconds: float) -> str:
    """To the picosecond, since a profile's differences of times have many more digits."""
    return str(fields.TIME.write(round(seconds, 12)))
