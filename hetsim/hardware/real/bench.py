"""One workload, set up for any number of real runs."""

from collections.abc import Sequence

from hetsim.core.errors import InputError, listing, warn
from hetsim.core.program import REDUCE, WRITE, Action, Policy
from hetsim.hardware.codelet import Workload, as_operand
from hetsim.hardware.real.kernels import Repertoire
from hetsim.hardware.real.machine import RealMachine
from hetsim.hardware.real.rig import Rig
from hetsim.hardware.real.store import HostStore
from hetsim.hardware.serial import one_of
from hetsim.planning.plan import Plan
from hetsim.runtime.job import TASK, Job


class Bench:
    """All of its runs must have the same data and workers."""

    def __init__(self, rig: Rig, workload: Workload) -> None:
        self._rig = rig
        self._workload = workload
        self._store: HostStore | None = None
        self._repertoires: list[Repertoire] = []
        self._latest: RealMachine | None = None
        self._jobs: list[Job] = []  # the latest run's, which its plan lets go of

    def machine(self, plan: Plan) -> RealMachine:
        """With the data at their initial values. It serves for one run."""
        self.release()
        self._jobs = list(plan.jobs)
        changing = {
            datum
            for job in plan.jobs
            for datum, mode in zip(job.data, job.modes, strict=True)
            if mode & WRITE or job.action == Action.DOWNLOAD
        }
        if self._store is None:
            check_runnable(plan, self._workload)
            self._store = HostStore(self._rig, plan.data)
            for worker in plan.workers:
                family = "gpu" if plan.nodes[worker.node].is_gpu else "cpu"
                self._repertoires.append(Repertoire(self._workload, worker.node, family))
            changing = set(range(len(plan.data)))
        homes = [(datum, plan.handles[datum].home) for datum in sorted(changing)]
        self._store.fill(self._workload.problem, homes)
        self._latest = RealMachine(plan, self._rig, self._store, self._repertoires)
        return self._latest

    def release(self) -> None:
        """Frees the GPU buffers of the latest run."""
        if self._latest is not None:
            self._latest.drop_buffers()
            self._latest = None

    def check(self) -> float | None:
        """The residual of the latest run. Raises a RunError if the result is wrong."""
        machine, store = self._latest, self._store
        assert machine is not None and store is not None
        plan = machine.plan
        for datum, node in _stranded(plan, self._jobs).items():
            if not plan.handles[datum].on(node).allocated:
                warn(f"'{plan.data[datum].name}' is never copied back, so no result is checked")
                return None
            machine.transfer_now(datum, node, plan.handles[datum].home)
        values = []
        for handle, declared in zip(plan.handles, plan.data, strict=True):
            holders = [node for node in range(len(store.buffers)) if handle.valid >> node & 1]
            node = handle.home if handle.manual or not holders else holders[0]
            datum_now = machine.shrunk.get(handle.index, declared)
            values.append(as_operand(store.buffers[node][handle.index], datum_now))
        return self._workload.check(values, one_of(_ran(plan, self._jobs)))


def _stranded(plan: Plan, jobs: Sequence[Job]) -> dict[int, int]:
    """The results that the program leaves on a GPU, each with that node."""
    left: dict[int, int] = {}
    for job in jobs:
        for datum, mode in zip(job.data, job.modes, strict=True):
            handle = plan.handles[datum]
            if job.action == Action.DOWNLOAD:
                left[datum] = handle.home
            elif mode & WRITE and job.action == TASK and handle.manual and not handle.temporary:
                left[datum] = plan.workers[job.worker].node
    return {datum: node for datum, node in left.items() if plan.nodes[node].is_gpu}


def _ran(plan: Plan, jobs: Sequence[Job]) -> list[str]:
    ran = (
        f"'{job.codelet}' ({'GPU' if plan.nodes[plan.workers[job.worker].node].is_gpu else 'CPU'})"
        for job in jobs
        if job.action == TASK
    )
    return list(dict.fromkeys(ran))


def check_runnable(plan: Plan, workload: Workload) -> None:
    """Refuses what can be simulated, but not really run."""
    scenario = plan.scenario
    unified = [datum.name for datum in plan.data if datum.policy is Policy.UNIFIED]
    if unified:
        raise InputError(
            f"unified memory cannot be validated, and it is the policy of {listing(unified, 4)}",
            scenario.place_of("data"),
            "Choose another data policy, or simulate it with `hetsim run`.",
        )
    examples = {job.cost.index: job for job in reversed(plan.jobs) if job.action == TASK}
    for job in reversed(examples.values()):
        _check_task(job, plan, workload)


def _check_task(job: Job, plan: Plan, workload: Workload) -> None:
    scenario = plan.scenario
    place = scenario.graph.place_of(job.step) or scenario.place_of("workload")
    if REDUCE in job.modes:
        raise InputError(
            f"task '{job.name}' reduces a datum, and a real run has no code to merge the parts",
            place,
            "List the datum under `commutes` to validate this graph.",
        )
    codelet = workload.codelets[job.codelet]
    for family in _families(job.cost.estimates, plan):
        if not codelet.implementations(family):
            other = "cpu" if family == "gpu" else "gpu"
            raise InputError(
                f"task '{job.name}' may be given to a {family.upper()}, "
                f"but codelet '{job.codelet}' has no code for one",
                place,
                f"Add `{family}:` to it under `codelets`, or give the task `device: {other}`.",
            )


def _families(estimates: Sequence[object], plan: Plan) -> list[str]:
    pairs = zip(plan.nodes, estimates, strict=True)
    return ["gpu" if node.is_gpu else "cpu" for node, estimate in pairs if estimate is not None]
