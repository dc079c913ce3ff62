"""Paje traces, for ViTE and pj_dump. Times are milliseconds, as in StarPU's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path

from hetsim.core.timeline import Cause, Timeline
from hetsim.formats.atomic import replacing
from hetsim.formats.exports.tracks import memory_levels, nanoseconds, task_tracks

_EVENTS = {
    1: ("DefineContainerType", "Alias Type Name"),
    2: ("DefineStateType", "Alias Type Name"),
    3: ("DefineVariableType", "Alias Type Name Color"),
    4: ("DefineLinkType", "Alias Type StartContainerType EndContainerType Name"),
    5: ("DefineEntityValue", "Alias Type Name Color"),
    6: ("CreateContainer", "Time Alias Type Container Name"),
    7: ("DestroyContainer", "Time Name Type"),
    8: ("PushState", "Time Container Type Value"),
    9: ("PopState", "Time Container Type"),
    10: ("SetVariable", "Time Container Type Value"),
    11: ("StartLink", "Time Type Container Value StartContainer Key"),
    12: ("EndLink", "Time Type Container Value EndContainer Key"),
}
# Paje has no escapes, and confuses a name with an alias, which here starts with a caret.
_UNWRITABLE = re.compile('["\x00-\x1f\x7f]|^\\^')

Line = tuple[int, int, str]  # nanoseconds, the event's number, its other fields


def write_paje(timelines: Sequence[Timeline], path: str | Path, colours: Mapping[str, str]) -> None:
    """A run holds memories, which hold workers. Copies are links, typed by their cause.

    `colours` gives each codelet that ran a colour such as #0072b2.
    """
    codelets = {name: _quoted(name) for name in colours}
    body = [line for n, each in enumerate(timelines) for line in _run(each, f"^r{n}", codelets)]
    body.sort(key=itemgetter(0))
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file,
    ):
        file.writelines(f"{line}\n" for line in _definitions(colours))
        file.writelines(f"{event} {time / 1e6:.6f} {rest}\n" for time, event, rest in body)


def _definitions(colours: Mapping[str, str]) -> Iterator[str]:
    for number, (event, fields) in _EVENTS.items():
        kinds = {"Time": "date", "Color": "color"}
        kinds["Value"] = "double" if event == "SetVariable" else "string"
        yield f"%EventDef Paje{event} {number}"
        yield from (f"% {field} {kinds.get(field, 'string')}" for field in fields.split())
        yield "%EndEventDef"
    yield from ("1 R 0 Run", "1 M R Memory", "1 W M Worker", "2 T W Task")
    yield '3 B M "Allocated bytes" ".5 .5 .5"'
    yield from (f"4 c{cause.value} R M M {cause.label}" for cause in Cause)
    for name, colour in {_quoted(name): colour for name, colour in colours.items()}.items():
        channels = " ".join(f"{byte / 255:.3f}" for byte in bytes.fromhex(colour[1:]))
        yield f'5 {name} T {name} "{channels}"'


def _run(timeline: Timeline, run: str, codelets: dict[str, str]) -> list[Line]:
    """One run's lines, in an order that stays valid when they are stably sorted by time."""
    steps, copies = timeline.steps, timeline.copies
    lines: list[Line] = [(0, 6, f"{run} R 0 {_quoted(timeline.scheduler)}")]
    containers = [f"{run} R"]
    for number, node in enumerate(timeline.nodes):
        memory = f"{run}m{number}"
        containers.append(f"{memory} M")
        lines.append((0, 6, f"{memory} M {run} {_quoted(f'{node.name} memory')}"))
        lines += [
            (time, 10, f"{memory} B {size}") for time, size in memory_levels(timeline, number)
        ]
    starts, ends = nanoseconds(steps.start), nanoseconds(steps.end)
    for number, (name, owner, tasks) in enumerate(task_tracks(timeline)):
        worker = f"{run}w{number}"
        containers.append(f"{worker} W")
        lines.append((0, 6, f"{worker} W {run}m{owner.node} {_quoted(name)}"))
        for step in tasks:
            lines.append((starts[step], 8, f"{worker} T {codelets[timeline.codelet(step)]}"))
            lines.append((ends[step], 9, f"{worker} T"))
    spans = zip(nanoseconds(copies.start), nanoseconds(copies.end), strict=True)
    for copy, (start, end) in enumerate(spans):
        link = f"c{copies.cause[copy]} {run} {copies.size[copy]}"
        lines.append((start, 11, f"{link} {run}m{copies.source[copy]} {run}c{copy}"))
        lines.append((end, 12, f"{link} {run}m{copies.destination[copy]} {run}c{copy}"))
    last = max(time for time, _, _ in lines)
    return lines + [(last, 7, container) for container in reversed(containers)]


def _quoted(name: str) -> str:
    return f'"{_UNWRITABLE.sub("_", name) or "_"}"'
