"""Lays a finished run out in the timeline's columns."""

from struct import Struct
from typing import Any, Final

import numpy as np

from hetsim.core.timeline import Allocations, Copies, Floats, Ints, Steps, TaskClass, Timeline
from hetsim.planning.plan import Plan
from hetsim.runtime.job import TASK, Cost
from hetsim.runtime.log import BUFFER_ROW, COPY_ROW, Log

_STEP_ROW: Final = Struct("q" * 6 + "d" * 8)


def record(plan: Plan, log: Log, scheduler: str, exact_durations: bool) -> Timeline:
    steps = _steps(plan)
    copies = _copies(log)
    return Timeline(
        scheduler=scheduler,
        nodes=tuple(plan.nodes),
        workers=tuple(plan.workers),
        network=plan.network,
        data=tuple(plan.data),
        regions=tuple(plan.regions),
        classes=tuple([_task_class(cost) for cost in plan.costs]),
        steps=steps,
        copies=copies,
        allocations=Allocations(*_columns(log.buffers, BUFFER_ROW)),
        resizes=tuple(plan.resizes),
        makespan=_latest(steps.end[steps.action == TASK]),
        completion=max(_latest(steps.end), _latest(copies.end)),
        exact_durations=exact_durations,
    )


def _steps(plan: Plan) -> Steps:
    rows = bytearray()
    pack = _STEP_ROW.pack
    operand_datum: list[int] = []
    operand_mode: list[int] = []
    names: list[str] = []
    plan.jobs.reverse()
    while plan.jobs:  # each job is freed as its row is written, which lowers the peak memory
        job = plan.jobs.pop()
        names.append(job.step.name)
        began = job.start if job.faulted < 0 else job.faulted
        rows += pack(
            job.action,
            job.cost.index,
            job.worker,
            job.priority,
            job.region,
            len(job.data),
            job.submitted,
            job.ready,
            job.taken,
            job.fetched,
            began,
            job.start - began,
            job.end,
            job.released,
        )
        operand_datum.extend(job.data)
        operand_mode.extend(job.modes)
    columns = _columns(rows, _STEP_ROW)
    action, task_class, worker, priority, region, operand_count = columns[:6]
    submitted, ready, taken, fetched, start, stall, end, released = columns[6:]
    return Steps(
        action=action,
        name=names,
        task_class=task_class,
        worker=worker,
        priority=priority,
        region=region,
        submitted=submitted,
        ready=ready,
        taken=taken,
        fetched=fetched,
        start=start,
        stall=stall,
        end=end,
        released=released,
        operand_offsets=np.concatenate([_ints([0]), np.cumsum(operand_count)]),
        operand_datum=_ints(operand_datum),
        operand_mode=_ints(operand_mode),
        predecessor_offsets=np.asarray(plan.predecessor_offsets),
        predecessors=np.asarray(plan.predecessors),
    )


def _copies(log: Log) -> Copies:
    columns = _columns(log.copies, COPY_ROW)
    by_end = np.argsort(Copies(*columns).end, kind="stable")  # a busy driver notices ends late
    for column in columns:
        column[:] = column[by_end]
    return Copies(*columns)


def _task_class(cost: Cost) -> TaskClass:
    return TaskClass(
        cost.kernel.codelet,
        cost.kernel.flops,
        tuple(cost.seconds),
        tuple(["" if e is None else e.basis for e in cost.estimates]),
        tuple(["" if e is None else e.implementation for e in cost.estimates]),
    )


def _ints(values: list[int]) -> Ints:
    return np.fromiter(values, np.int64, len(values))


def _columns(rows: bytearray, row: Struct) -> list[Any]:
    """Views of the rows: copies would double the memory of a large run."""
    table = np.frombuffer(rows, np.dtype([("", code) for code in row.format]))
    return [table[name] for name in table.dtype.names or ()]


def _latest(times: Floats) -> float:
    return float(times.max(initial=0.0))
