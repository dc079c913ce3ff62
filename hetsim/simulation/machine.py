"""The simulated machine: kernels last what their models say, and copies share the links."""

from __future__ import annotations

import math
from random import Random
from statistics import NormalDist

from hetsim.planning.plan import Plan
from hetsim.runtime.job import Job
from hetsim.runtime.replicas import Copy
from hetsim.runtime.worker import Worker
from hetsim.simulation.clock import Activity, Clock
from hetsim.simulation.contention import Crowd
from hetsim.simulation.streams import build_streams


class Processor(Activity):
    """Runs one worker's kernels, one after another."""

    def __init__(self) -> None:
        self.worker: Worker | None = None
        self.queued: list[Job] = []
        self.free_at = 0.0

    def time_is_up(self) -> None:
        assert self.worker is not None
        self.worker.kernel_ended(self.queued.pop(0))


class SimulatedMachine(Clock):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.parameters.single_host_thread)
        self._launch_costs = plan.parameters.model_launch_costs and bool(plan.platform.gpus)
        self._handover_overhead = plan.parameters.handover_overhead
        self._gpu_latency = plan.parameters.gpu_latency
        self._cpu_latency = plan.parameters.cpu_latency
        self._upload_latency = plan.parameters.upload_latency
        self._host_count = len(plan.platform.hosts)
        self._node_count = len(plan.nodes)
        self._processors = [Processor() for _ in plan.workers]
        self._streams = build_streams(plan, self)
        # One draw per task, in program order, so that every scheduler meets the same luck.
        random = Random(f"noise {plan.seed}")
        self._luck = [random.random() for _ in plan.jobs] if plan.scenario.noise else []
        self._crowd = self._crowd_of(plan)
        self.exact_durations = not self._luck and self._crowd is None

    def _crowd_of(self, plan: Plan) -> Crowd | None:
        uncontended, calibrated = plan.parameters.uncontended_workers, plan.scenario.platform
        hosts = len(calibrated.hosts)
        on_cpus = [estimate for cost in plan.costs for estimate in cost.estimates[:hosts]]
        if uncontended and any(e is not None and e.share_alone < 1 for e in on_cpus):
            return Crowd(self, plan.parameters, calibrated.cpu_workers)
        return None

    def start_kernel(self, job: Job, worker: Worker) -> float:
        seconds = job.cost.seconds[worker.node]
        if self._luck:
            seconds *= self._noise(job, worker.node)
        launch = job.cost.launch[worker.node] if self._launch_costs else 0.0
        if worker.is_gpu:
            start = self.now + self._gpu_latency
            if self._launch_costs:
                # The device cannot finish what is still being launched.
                start = max(start + job.cost.lead[worker.node], self.now + launch - seconds)
            if self._upload_latency and self._is_uploading(worker.node):
                start += self._upload_latency
        else:
            start = self.now + self._cpu_latency
            launch += self._handover_overhead
            if self._crowd is not None:
                job.start = start
                self._crowd.start(job, worker, seconds)
                return launch
        processor = self._processors[worker.index]
        job.start = max(start, processor.free_at)
        job.end = job.start + seconds
        processor.free_at = job.end
        processor.worker = worker
        processor.queued.append(job)
        self.call_at(job.end, processor)
        return launch

    def _is_uploading(self, node: int) -> bool:
        for source in range(self._host_count):
            stream = self._streams[source * self._node_count + node]
            if stream is not None and stream.issued:
                return True
        return False

    def start_copy(self, copy: Copy) -> None:
        stream = self._streams[copy.source * self._node_count + copy.destination]
        assert stream is not None
        stream.enqueue(copy)

    def _noise(self, job: Job, node: int) -> float:
        """A factor whose mean is 1: a sample of the model's, or log-normal where it kept none."""
        estimate = job.cost.estimates[node]
        assert estimate is not None
        luck = self._luck[job.index]
        if estimate.noise:
            return estimate.noise[int(luck * len(estimate.noise))]
        sigma = math.sqrt(math.log1p(estimate.relative_deviation**2))
        return math.exp(sigma * NormalDist().inv_cdf(max(luck, 1e-12)) - sigma * sigma / 2)
