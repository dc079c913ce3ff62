"""The event loop: the runtime's threads take turns on it, between looks at what has ended."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from select import select
from time import perf_counter
from typing import NoReturn

import numpy as np

from hetsim.core.errors import RunError
from hetsim.core.program import SCRATCH, Datum
from hetsim.hardware.codelet import Array, Call, as_operand, resized
from hetsim.hardware.real.gpu import Lane, RealGpu
from hetsim.hardware.real.kernels import Repertoire
from hetsim.hardware.real.rig import Rig
from hetsim.hardware.real.store import HostStore, pinned_bytes
from hetsim.hardware.real.threads import Errand, on_each
from hetsim.hardware.serial import blaming, explaining
from hetsim.planning.plan import Plan
from hetsim.runtime.job import TASK, Cost, Job
from hetsim.runtime.machine import ASLEEP, Machine, Thread
from hetsim.runtime.replicas import Copy, Replica
from hetsim.runtime.worker import Worker

# While threads are waiting for their turn, asking the GPUs more often would only slow them.
_LOOK_INTERVAL = 10e-6


class RealMachine(Machine):
    """The overheads that threads return are not waited for, since they have really been spent."""

    def __init__(
        self, plan: Plan, rig: Rig, store: HostStore, repertoires: Sequence[Repertoire]
    ) -> None:
        super().__init__()
        self.plan = plan
        self.shrunk: dict[int, Datum] = {}  # the data that are not at their declared size
        self._rig = rig
        self._store = store
        self._repertoires = repertoires
        self._hosts = len(plan.platform.hosts)
        self._gpus = rig.gpus[: len(plan.platform.gpus)]
        self._threads = [
            thread
            for host, threads in zip(plan.platform.hosts, rig.workers, strict=True)
            for thread in threads[: host.workers]
        ]
        # By node and datum.
        self._arrays: list[list[Array]] = [*store.arrays]
        self._arrays += [[None] * len(plan.data) for _ in self._gpus]
        self._addresses = [*store.addresses, *([0] * len(plan.data) for _ in self._gpus)]
        self._current: RealGpu | None = None
        self._runnable: deque[Thread] = deque()
        self._outbox: SimpleQueue[Errand] = SimpleQueue()
        self._errands = 0
        self._origin = 0.0
        self._scratch: dict[tuple[int, int], Array] = {}  # by CPU worker and datum
        self._calls = self._prepare()  # by worker and cost
        self._argument_buffers: list[Array] = []  # by node
        self._copy_lanes: dict[tuple[int, int], Lane] = {}
        if self._gpus:
            with explaining("the GPUs cannot be set up for this run"):
                self._set_up_gpus()
        self._lanes = [*(gpu.kernels for gpu in self._gpus), *self._copy_lanes.values()]

    # Before the clock starts.

    def _prepare(self) -> list[dict[int, Call]]:
        """Tasks on resized data are left to the warm-up run, which knows their real sizes."""
        plan = self.plan
        variable = {datum for _, datum, _ in plan.resizes}
        examples: dict[int, Job] = {}
        for job in plan.jobs:
            if job.action == TASK and (not variable or variable.isdisjoint(job.data)):
                examples.setdefault(job.cost.index, job)

        def prepare(worker: int) -> dict[int, Call]:
            repertoire, node = self._repertoires[worker], plan.workers[worker].node
            return {
                index: repertoire.call(job.cost, [plan.data[datum] for datum in job.data])
                for index, job in examples.items()
                if job.cost.estimates[node] is not None
            }

        calls = []
        for number, gpu in enumerate(self._gpus):
            self._use(gpu)
            calls.append(prepare(number))
        return calls + on_each(self._threads, lambda position: prepare(len(self._gpus) + position))

    def _set_up_gpus(self) -> None:
        import cupy

        plan = self.plan
        self._copy = cupy.cuda.runtime.memcpyAsync
        self._any_direction = cupy.cuda.runtime.memcpyDefault
        total = sum(datum.size for datum in plan.data)
        argument_size = max((cost.argument_size for cost in plan.costs), default=0)
        if argument_size:
            self._argument_buffers = [pinned_bytes(argument_size)] * self._hosts
        for node, gpu in enumerate(self._gpus, self._hosts):
            self._use(gpu)
            gpu.reserve(min(total, plan.nodes[node].capacity or total), len(plan.data))
            if argument_size:
                self._argument_buffers.append(cupy.empty(argument_size, np.uint8))
        for source, destination in plan.network.routes:
            node = destination if destination >= self._hosts else source
            if node >= self._hosts:
                gpu = self._use(self._gpus[node - self._hosts])
                self._copy_lanes[source, destination] = gpu.lane(source, destination)

    def _use(self, gpu: RealGpu) -> RealGpu:
        if gpu is not self._current:
            gpu.device.use()
            self._current = gpu
        return gpu

    def transfer_now(self, datum: int, source: int, destination: int) -> None:
        """Between a host and a GPU, outside the timed run."""
        gpu = self._use(self._gpus[max(source, destination) - self._hosts])
        ends = self._addresses[destination][datum], self._addresses[source][datum]
        self._copy(*ends, self.plan.data[datum].size, self._any_direction, gpu.kernels.pointer)
        gpu.kernels.stream.synchronize()

    def drop_buffers(self) -> None:
        """Returns them to the pools now, whenever the rest of the run is collected."""
        del self._arrays[self._hosts :]

    # The loop.

    def run(self) -> None:
        for handle in self.plan.handles:
            if handle.valid >> self._hosts:
                self.transfer_now(handle.index, handle.home, handle.valid.bit_length() - 1)
        with self._rig.polling() if self._gpus else nullcontext():
            for gpu in self._gpus:
                self._use(gpu).set_clock()
            self._origin = perf_counter()
            self._take_turns()
            while self._wait():
                self._take_turns()

    def _take_turns(self) -> None:
        runnable, origin = self._runnable, self._origin
        self.now = now = perf_counter() - origin
        next_look = now + _LOOK_INTERVAL
        while runnable:
            thread = runnable.popleft()
            awake = thread.advance() != ASLEEP
            now = perf_counter() - origin
            if now > next_look:
                self._look()
                now = perf_counter() - origin
                next_look = now + _LOOK_INTERVAL
            self.now = now
            if awake:
                runnable.append(thread)

    def _wait(self) -> bool:
        """Until a thread has something to do. False if none ever will."""
        while not self._runnable:
            if self._look():
                if self._errands and not self._runnable:
                    select((), (), (), 0)  # lets a worker take the GIL
            elif self._runnable:
                break
            elif self._errands:
                self._errand_ended(self._outbox.get())
            else:
                return False
        return True

    def _look(self) -> bool:
        """Reports what has ended. True if a GPU still has work."""
        while self._errands and not self._outbox.empty():
            self._errand_ended(self._outbox.get())
        busy = False
        for lane in self._lanes:
            while lane.pending:
                try:
                    ended = lane.ended()
                except RuntimeError as error:
                    self._blame_device(error)
                if ended is None:
                    busy = True
                    break
                self._report(*ended)
        return busy

    def _errand_ended(self, errand: Errand) -> None:
        self._errands -= 1
        if isinstance(errand.subject, tuple):
            job = errand.subject[0]
            if errand.error is not None:
                with blaming(job.codelet, "cpu"):
                    raise errand.error
            if errand.result or job.cost.resizes:
                self._resize(job, errand.result or {})
        elif errand.error is not None:
            raise errand.error
        self._report(errand.subject, errand.start, errand.end)

    def _report(self, subject: Copy | tuple[Job, Worker], start: float, end: float) -> None:
        if isinstance(subject, tuple):
            job, worker = subject
            job.start, job.end = start - self._origin, end - self._origin
            worker.kernel_ended(job)
        else:
            subject.start, subject.end = start - self._origin, end - self._origin
            subject.ended()

    def _blame_device(self, error: Exception, launching: Job | None = None) -> NoReturn:
        """A kernel's fault shows in whichever call comes next, so all in flight are named."""
        jobs = [entry[0][0] for gpu in self._gpus for entry in gpu.kernels.pending]
        names = dict.fromkeys(job.codelet for job in [*jobs, launching] if job is not None)
        if not names:
            raise RunError(f"a copy failed on the GPU: {error}") from error
        with blaming("' or '".join(names), "gpu"):
            raise error

    # What the runtime asks for.

    def resume(self, thread: Thread) -> None:
        self._runnable.append(thread)

    def start_kernel(self, job: Job, worker: Worker) -> float:
        arrays = self._arrays[worker.node]
        operands = [arrays[datum] for datum in job.data]
        if not worker.is_gpu and SCRATCH in job.modes:
            self._give_own_scratch(job, worker, operands)
        call = self._calls[worker.index].get(job.cost.index)
        if call is None or (self.shrunk and not self.shrunk.keys().isdisjoint(job.data)):
            call = partial(self._call_resized, job, worker)
        if not worker.is_gpu:
            self._errands += 1
            thread = self._threads[worker.index - len(self._gpus)]
            thread.inbox.put(Errand(call, operands, self._outbox, (job, worker)))
            return 0.0
        lane = self._use(self._gpus[worker.index]).kernels
        try:
            lane.open()
            sizes = call(operands)
            lane.close((job, worker))
        except Exception as error:
            if "CUDA" in type(error).__name__.upper():
                self._blame_device(error, job)
            with blaming(job.codelet, "gpu"):
                raise
        if sizes or job.cost.resizes:
            self._resize(job, sizes or {})
        return 0.0

    def _give_own_scratch(self, job: Job, worker: Worker, operands: list[Array]) -> None:
        """Workers of one memory may use the same scratch datum at once."""
        for position, mode in enumerate(job.modes):
            if mode == SCRATCH:
                key = worker.index, job.data[position]
                if key not in self._scratch:
                    self._scratch[key] = np.empty_like(operands[position])
                operands[position] = self._scratch[key]

    def _call_resized(
        self, job: Job, worker: Worker, whole: Sequence[Array]
    ) -> Mapping[int, int] | None:
        """A task that sets a size may fill the whole allocation, whatever was there before."""
        declared, sets = self.plan.data, job.cost.kernel.resizes
        data = [declared[n] if n in sets else self.shrunk.get(n, declared[n]) for n in job.data]
        operands = [
            array if datum is declared[n] else as_operand(array.reshape(-1).view(np.uint8), datum)
            for array, datum, n in zip(whole, data, job.data, strict=True)
        ]
        return self._repertoires[worker.index].call(job.cost, data)(operands)

    def _resize(self, job: Job, by_position: Mapping[int, int]) -> None:
        """What a codelet reports overrides what the graph says, for the runtime too."""
        cost = job.cost
        sizes = cost.kernel.resizes | {job.data[n]: size for n, size in by_position.items()}
        for index, size in sizes.items():
            datum = self.plan.data[index]
            if not 0 <= size <= datum.size:
                raise RunError(
                    f"codelet '{job.codelet}' gave '{datum.name}' a size of {size:,} bytes, "
                    f"but {datum.size:,} are allocated"
                )
            self.shrunk[index] = resized(datum, size)
        if sizes != cost.kernel.resizes:
            job.cost = Cost(cost.index, replace(cost.kernel, resizes=sizes), cost.estimates)

    def start_copy(self, copy: Copy) -> None:
        source, destination = copy.source, copy.destination
        lane = self._copy_lanes.get((source, destination))
        if copy.handle is None:
            ends = (
                self._argument_buffers[destination].data.ptr,
                self._argument_buffers[0].ctypes.data,
            )
        else:
            datum = copy.handle.index
            ends = self._addresses[destination][datum], self._addresses[source][datum]
        if lane is None:
            self._errands += 1
            self._rig.movers[destination].inbox.put(Errand(self._move, copy, self._outbox, copy))
            return
        self._use(lane.gpu)
        try:
            lane.open()
            self._copy(*ends, copy.size, self._any_direction, lane.pointer)
            lane.close(copy)
        except RuntimeError as error:
            self._blame_device(error)

    def _move(self, copy: Copy) -> None:
        assert copy.handle is not None
        buffers, datum = self._store.buffers, copy.handle.index
        buffers[copy.destination][datum][: copy.size] = buffers[copy.source][datum][: copy.size]

    def allocate(self, replica: Replica) -> None:
        handle, node = replica.handle, replica.node
        gpu = self._use(self._gpus[node - self._hosts])
        array = gpu.buffer(handle.allocation, self._arrays[0][handle.index], handle.datum.name)
        self._arrays[node][handle.index] = array
        self._addresses[node][handle.index] = array.data.ptr

    def free(self, replica: Replica) -> None:
        self._arrays[replica.node][replica.handle.index] = None
