"""DOT as SimGrid and DAGGEN use it: a node's size is in flops, and an edge's in bytes."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from hetsim.core.errors import InputError, Place, warn
from hetsim.core.graph import TaskGraph
from hetsim.core.program import READ, WRITE, Action, Directive, Step, Task
from hetsim.formats.atomic import write_text
from hetsim.formats.document import fields
from hetsim.formats.native.graph_writer import unique_ids
from hetsim.formats.source import read_text
from hetsim.formats.totals import precedence
from hetsim.formats.workflows.dot_syntax import Attributes, parse_dot
from hetsim.formats.workflows.workflow import Job, workflow_graph

T = TypeVar("T")
_TIME = "time_"  # hetsim's own addition, as in time_cpu="5 ms"


def read_dot(path: str | Path) -> TaskGraph:
    file = str(path)
    dot = parse_dot(read_text(path), file)

    def value(attributes: Attributes, key: str, parse: Callable[[str], T]) -> T:
        text, line = attributes.get(key, ("", 0))
        try:
            return parse(text.strip() or "0")
        except InputError as error:
            raise InputError(f"`{key}`: {error.problem}", Place(file, line), error.fix) from None

    jobs: dict[str, Job] = {}
    for name, (line, attributes) in dot.nodes.items():
        job = jobs[name] = Job(
            id=name,
            codelet=attributes.get("category", ("", 0))[0] or "task",
            line=line,
            time={
                key.removeprefix(_TIME): value(attributes, key, fields.TIME.parse)
                for key in attributes
                if key.startswith(_TIME)
            },
            flops=value(attributes, "size", fields.FLOPS.parse),
            priority=value(attributes, "priority", fields.parse_integer),
        )
        if not job.flops and not job.time:
            job.time = {"cpu": 0.0, "gpu": 0.0}
    for number, (tail, head, line, attributes) in enumerate(dot.edges):
        jobs[head].parents[tail] = line
        if size := value(attributes, "size", _edge_size):
            name = f"{tail}->{head}"
            name += f" ({number})" if name in jobs[head].inputs else ""
            jobs[tail].outputs[name] = jobs[head].inputs[name] = size
    if jobs and not any(job.flops or any(job.time.values()) for job in jobs.values()):
        warn(f'{file}: no node has a size, as in a [size="1e9"], so every task takes no time')
    return workflow_graph(Path(file).stem, file, list(jobs.values()))


def _edge_size(text: str) -> int:
    """SimGrid writes -1 for a plain dependency."""
    return (
        0 if text.startswith("-") and fields.parse_real(text) <= 0 else int(fields.SIZE.parse(text))
    )


def write_dot(graph: TaskGraph, path: str | Path) -> None:
    """Keeps tasks, times, flops and dependencies; an edge's size is the data passed along it."""
    write_text(path, "".join(f"{line}\n" for line in _lines(graph)))


def _lines(graph: TaskGraph) -> Iterator[str]:
    ids = [_quoted(name) for name in unique_ids(graph)]
    waits_for = precedence(graph)
    yield f"digraph {_quoted(graph.name)} {{"
    for index in waits_for:
        step = graph.steps[index]
        pairs = (f"{key}={_quoted(text)}" for key, text in _attributes(step).items())
        yield f"  {ids[index]} [{', '.join(pairs)}];"
    for index, earlier in waits_for.items():
        read = _data(graph.steps[index], READ)
        for other in earlier:
            size = sum(graph.data[datum].size for datum in read & _data(graph.steps[other], WRITE))
            yield f'  {ids[other]} -> {ids[index]} [size="{size}"];'
    yield "}"


def _data(step: Step, access: int) -> set[int]:
    return {datum for datum, mode in zip(step.data, step.modes, strict=True) if mode & access}


def _attributes(step: Step) -> dict[str, str]:
    if not isinstance(step, Task):
        waits = isinstance(step, Directive) and step.action == Action.WAIT
        return {"size": "0", "category": "wait" if waits else "sync", "shape": "point"}
    kernel = step.kernel
    attributes = {"size": f"{kernel.flops:.17g}", "category": kernel.codelet}
    for label, seconds in (kernel.time or kernel.recorded_time).items():
        key = _TIME + label
        attributes[key if key.isidentifier() else _quoted(key)] = fields.TIME.write(seconds)
    return attributes | ({"priority": str(step.priority)} if step.priority else {})


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
