"""Puts the runtime together, and runs one plan on one machine."""

from collections.abc import Callable
from dataclasses import replace

from hetsim.core.errors import HetsimError, InputError, RunError, listing
from hetsim.core.timeline import Timeline
from hetsim.core.units import format_size
from hetsim.planning.plan import Plan
from hetsim.runtime.copy_engine import Channel, CopyEngine
from hetsim.runtime.dispatcher import Dispatcher
from hetsim.runtime.job import TASK
from hetsim.runtime.machine import Machine
from hetsim.runtime.memory import GpuMemory
from hetsim.runtime.recording import record
from hetsim.runtime.scheduler import Scheduler, SchedulerContext
from hetsim.runtime.worker import Mover, Worker


def execute(
    plan: Plan,
    machine: Machine,
    make_scheduler: Callable[[SchedulerContext], Scheduler],
    label: str,
    progress: Callable[[int, int], None] | None = None,
) -> Timeline:
    """A plan and a machine serve for one run only."""
    dispatcher = Dispatcher(plan, machine)
    dispatcher.progress = progress
    for index, info in enumerate(plan.workers):
        dispatcher.workers.append(Worker(dispatcher, index, info.name, info.node))
    _add_engines(plan, dispatcher)
    _add_channels(plan, dispatcher)
    dispatcher.scheduler = make_scheduler(SchedulerContext(plan, dispatcher))
    dispatcher.submitter.wake()
    machine.run()
    if dispatcher.released < len(plan.jobs):
        raise _explain_deadlock(plan, dispatcher, label)
    dispatcher.data.prefetcher.tasks.clear()
    timeline = record(plan, dispatcher.data.log, label, machine.exact_durations)
    return replace(timeline, planned_makespan=dispatcher.scheduler.planned_makespan)


def _add_engines(plan: Plan, dispatcher: Dispatcher) -> None:
    data = dispatcher.data
    for node, info in enumerate(plan.nodes):
        if not info.is_gpu:
            mover = Mover(dispatcher)
            data.engines[node] = mover.engine = CopyEngine(data, mover, None, plan.parameters)
            continue
        driver = dispatcher.workers[node - data.host_count]
        memory = GpuMemory(plan, node, driver, data.log)
        data.memories[node] = memory
        data.engines[node] = driver.engine = CopyEngine(data, driver, memory, plan.parameters)
        for handle in plan.handles:
            if handle.valid == 1 << node:
                handle.on(node).pins += handle.manual  # until the program frees it
                memory.allocate(handle.on(node))


def _add_channels(plan: Plan, dispatcher: Dispatcher) -> None:
    data = dispatcher.data
    pessimism = plan.parameters.transfer_estimate_factor
    if plan.parameters.transfer_estimate_per_gpu:
        pessimism *= max(len(plan.platform.gpus), 1)
    for (source, destination), route in plan.network.routes.items():
        outbound = plan.nodes[source].is_gpu and not plan.nodes[destination].is_gpu
        engine = data.engines[source if outbound else destination]
        assert engine is not None
        latency = route.latency if route.assumed_latency is None else route.assumed_latency
        bandwidth = route.assumed_bandwidth or plan.network.bandwidth(route)
        channel = Channel(engine, source, latency, pessimism / bandwidth)
        data.channels[source * data.node_count + destination] = channel
        (engine.outbound if outbound else engine.inbound).append(channel)


def _explain_deadlock(plan: Plan, dispatcher: Dispatcher, scheduler: str) -> HetsimError:
    unfinished = [job for job in plan.jobs if not job.done]
    stuck = [job for job in unfinished if job.missing]
    for job in stuck:
        node = plan.workers[job.worker].node if job.action == TASK else job.node
        memory = dispatcher.data.memories[node] if node >= 0 else None
        if memory is not None and memory.starved:
            held = listing(replica.handle.datum.name for replica in memory.buffers())
            return InputError(
                f"too little memory on {plan.nodes[node].name} for '{job.name}': none of {held} "
                f"can be evicted from its {format_size(memory.capacity)}",
                plan.scenario.graph.place_of(job.step) or plan.scenario.place_of("use"),
                "Give the GPU more memory. Regions, explicit buffers and reductions stay resident.",
            )
    withheld = [job.name for job in unfinished if not job.waiting and job.worker < 0]
    waits = [f"'{job.name}' waits for its data" for job in stuck[:4]]
    if withheld:
        waits.append(f"scheduler '{scheduler}' gives no worker the ready {listing(withheld)}")
    for job in [job for job in unfinished if job.waiting][:3]:
        first, end = plan.predecessor_offsets[job.index : job.index + 2]
        earlier = [plan.jobs[index] for index in plan.predecessors[first:end]]
        names = listing(f"'{other.name}'" for other in earlier if not other.done)
        waits.append(f"'{job.name}' waits for {names or 'the program to submit it'}")
    return RunError(f"deadlock, with {len(unfinished)} steps left: {'; '.join(waits)}")
