"""Lays a finished run out as a timeline, which shares the columns of its plan and its logs."""

import numpy as np

from hetsim.core.program import TASK
from hetsim.core.timeline import Allocations, Copies, Steps, TaskClass, Timeline
from hetsim.planning.plan import Cost, Plan
from hetsim.runtime import log


def record(
    plan: Plan,
    step_log: log.StepLog,
    copies: Copies,
    allocations: Allocations,
    scheduler: str,
    exact_durations: bool,
) -> Timeline:
    steps = _steps(plan, step_log)
    return Timeline(
        scheduler=scheduler,
        nodes=tuple(plan.nodes),
        workers=tuple(plan.workers),
        network=plan.network,
        data=tuple(plan.data),
        regions=tuple(plan.program.regions),
        classes=tuple([_task_class(cost) for cost in plan.costs]),
        steps=steps,
        copies=copies,
        allocations=allocations,
        resizes=tuple(plan.program.resizes),
        makespan=float(steps.end.max(initial=0.0, where=steps.action == TASK)),
        completion=float(max(steps.end.max(initial=0.0), copies.end.max(initial=0.0))),
        exact_durations=exact_durations,
    )


def _steps(plan: Plan, step_log: log.StepLog) -> Steps:
    program = plan.program
    return Steps(
        action=np.asarray(program.action).view(np.int8),
        name=program.names,
        task_class=np.asarray(program.task_class),
        worker=np.asarray(step_log.worker),
        priority=np.asarray(program.priority),
        region=np.asarray(program.region),
        submitted=step_log.column(log.SUBMITTED),
        ready=step_log.column(log.READY),
        taken=step_log.column(log.TAKEN),
        fetched=step_log.column(log.FETCHED),
        start=step_log.column(log.START),
        stall=log.mostly(0.0, plan.step_count, step_log.stalls),
        end=step_log.column(log.END),
        released=step_log.column(log.RELEASED),
        operand_offsets=np.asarray(program.operand_offsets),
        operand_datum=np.asarray(program.operand_datum),
        operand_mode=np.asarray(program.operand_mode).view(np.int8),
        predecessor_offsets=np.asarray(program.predecessor_offsets),
        predecessors=np.asarray(program.predecessors),
    )


def _task_class(cost: Cost) -> TaskClass:
    return TaskClass(
        cost.kernel.codelet,
        cost.kernel.flops,
        tuple(cost.seconds),
        tuple(["" if e is None else e.basis for e in cost.estimates]),
        tuple(["" if e is None else e.implementation for e in cost.estimates]),
    )
