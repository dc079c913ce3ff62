"""Adds the messages of an MPI run to its recorded timeline, each as a copy and a step."""

import math
from dataclasses import fields, replace
from typing import Any

import numpy as np

from hetsim.core.cluster import rank_name
from hetsim.core.network import Network
from hetsim.core.platform import Route
from hetsim.core.program import Action
from hetsim.core.timeline import Cause, Copies, Ints, Steps, Timeline
from hetsim.formats.starpu.jobs import Message
from hetsim.formats.starpu.recording import Recording


def with_messages(timeline: Timeline, recording: Recording) -> Timeline:
    """A message lasts from when its value was ready and its reader submitted, until it arrived."""
    first_readers: dict[Message, int] = {}
    for step, job, _ in recording.runs():
        for message in job.received.values():
            first_readers.setdefault(message, step)
    if not first_readers:
        return timeline
    messages, steps = list(first_readers), timeline.steps
    readers = np.array(list(first_readers.values()))
    end = np.maximum(np.array([message.arrived for message in messages]) - recording.origin, 0.0)
    sent = np.array([message.sent for message in messages]) - recording.origin
    start = np.minimum(np.maximum(sent, steps.submitted[readers]), end)
    # A message's step comes just before its first reader, so the others move down.
    rows = readers + np.arange(len(readers))
    moved = np.delete(np.arange(len(steps.action) + len(rows)), rows)
    own: dict[str, Any] = {"action": Action.RECEIVE, "task_class": -1, "worker": -1, "region": -1}
    own |= dict.fromkeys(("ready", "taken", "fetched", "start"), start)
    own |= {"end": end, "released": end, "submitted": np.minimum(steps.submitted[readers], start)}
    steps = _inserted(steps, readers, own)
    steps.host_time[rows + 1] = 0.0  # The first of the steps that were submitted together has it.
    steps = _linked(steps, recording, dict(zip(messages, rows.tolist(), strict=True)), moved)
    data = np.array([recording.sent[message] for message in messages])
    columns = {
        "datum": data,
        "source": np.array([message.rank for message in messages]),
        "destination": np.array([message.target[0] for message in messages]),
        "size": np.array([datum.size for datum in timeline.data])[data],
        "cause": np.full(len(data), Cause.DEMAND),
        "step": rows,
        **{"requested": start, "start": start, "end": end},
        **{"staging": np.zeros(len(data)), "pieces": np.ones(len(data), np.int64)},
    }
    by_end = np.argsort(end, kind="stable")
    copies = Copies(**{name: column[by_end] for name, column in columns.items()})
    return replace(timeline, steps=steps, copies=copies, network=_network(messages))


def _inserted(steps: Steps, before: Ints, own: dict[str, Any]) -> Steps:
    """New rows have no operands and no name, and are otherwise like the rows that follow them."""
    unchanged = ("operand_datum", "operand_mode", "predecessors")
    columns: dict[str, Any] = {"name": np.insert(np.array(steps.name, object), before, "").tolist()}
    for name in (column.name for column in fields(steps)):
        if name not in (*unchanged, "name"):
            values = getattr(steps, name)
            columns[name] = np.insert(values, before, own.get(name, values[before]))
    return replace(steps, **columns)


def _linked(steps: Steps, recording: Recording, rows: dict[Message, int], moved: Ints) -> Steps:
    """A message waits for the task that wrote its value, and its readers wait for it."""
    row_of = {job.line: int(moved[step]) for step, job, _ in recording.runs()}
    earlier: list[list[int]] = [[] for _ in steps.action]
    for step, others in enumerate(recording.predecessors):
        earlier[moved[step]] = moved[others].tolist()
    for message, row in rows.items():
        if message.writer and row_of[message.writer.line] < row:
            earlier[row] = [row_of[message.writer.line]]
    for _, job, _ in recording.runs():
        reader = row_of[job.line]
        for row in (rows[message] for message in job.received.values()):
            earlier[reader].append(row)
            steps.ready[reader] = min(max(steps.ready[reader], steps.end[row]), steps.start[reader])
    offsets = np.cumsum([0, *map(len, earlier)])
    flat = np.array([other for others in earlier for other in others], np.int64)
    return replace(steps, predecessor_offsets=offsets, predecessors=flat)


def _network(messages: list[Message]) -> Network:
    """A trace says nothing of the links, so each pair of ranks gets one with no limit."""
    pairs = dict.fromkeys((message.rank, message.target[0]) for message in messages)
    names = {pair: " -> ".join(map(rank_name, pair)) for pair in pairs}
    routes = {pair: Route(resources=(name,)) for pair, name in names.items()}
    return Network(dict.fromkeys(names.values(), math.inf), routes)
