"""Turns a workload into jobs: their costs, their dependencies, and what regions stand for."""

from dataclasses import replace
from random import Random
from typing import Final

from hetsim.core.dependencies import AccessHistory, topological_order
from hetsim.core.errors import InputError
from hetsim.core.limits import MAX_EDGES, check_limit
from hetsim.core.program import (
    ANY_ORDER,
    READ,
    READ_WRITE,
    REDUCE,
    SCRATCH,
    WRITE,
    Action,
    Datum,
    Directive,
    Region,
    Step,
    Task,
)
from hetsim.core.scenario import Scenario
from hetsim.core.timeline import Cause
from hetsim.core.units import format_size
from hetsim.planning.costs import CostTable
from hetsim.planning.manual import ManualData
from hetsim.planning.plan import Plan
from hetsim.planning.policies import clauses, locate_spans
from hetsim.runtime.job import NO_COST, TASK, Cost, Job
from hetsim.runtime.memory import charged_size

_HINT: Final = int(Action.HINT)


def make_plan(scenario: Scenario, *, fastest_implementations: bool) -> Plan:
    """Raises an InputError for whatever can be seen to be wrong before the run."""
    plan = Plan(scenario)
    costs = CostTable(scenario, plan.platform, plan.nodes, fastest=fastest_implementations)
    _Planner(plan, costs).run()
    if scenario.estimate_error:
        random = Random(f"estimates {scenario.seed}")
        for job in plan.jobs:
            job.estimate_factor = random.lognormvariate(0.0, scenario.estimate_error)
    return plan


class _OpenRegion:
    def __init__(self, index: int, region: Region, last: int) -> None:
        self.index = index
        self.region = region
        self.last = last  # the position that closes a scenario's region; -1 for the graph's own


class _Planner:
    def __init__(self, plan: Plan, costs: CostTable) -> None:
        self.plan = plan
        self.costs = costs
        self.graph = plan.scenario.graph
        self.jobs = plan.jobs
        self.handles = plan.handles
        self.infers = self.graph.infer_dependencies
        self.synchronous = plan.parameters.synchronous
        self.manual = ManualData(plan.handles, plan.nodes, plan.parameters.slab_size)
        self.histories = [AccessHistory() for _ in plan.handles]
        # Under a manual policy each GPU's buffer is a variable of its own. Datum -1 stands for
        # the GPU's memory, which keeps allocations and frees in program order.
        self.gpu_histories: dict[tuple[int, int], AccessHistory] = {}
        self.open_regions: list[_OpenRegion] = []
        self.region_numbers: dict[str, int] = {}
        # Step i of the graph became jobs first_job[i]:end_job[i].
        self.first_job = [0] * len(self.graph.steps)
        self.end_job = [0] * len(self.graph.steps)
        # Data that cost the same share a form, so that a task's class is found without hashing.
        self.current = list(plan.data)
        self.form_numbers: dict[tuple[int, int, tuple[int, ...], str], int] = {}
        self.forms = [self._form(index) for index in range(len(plan.data))]
        self.known_costs: dict[int, _CostNode] = {}

    def run(self) -> None:
        order = topological_order(self.graph)
        spans = locate_spans(self.plan.scenario, order)[::-1]
        for position, index in enumerate(order):
            step = self.graph.steps[index]
            try:
                while spans and spans[-1][0] == position:
                    _, last, region = spans.pop()
                    self._enter(Directive(Action.ENTER), region, last)
                self.first_job[index] = len(self.jobs)
                if isinstance(step, Task):
                    self._add_task(step, index)
                elif isinstance(step, Directive):
                    self._add_directive(step)
                self.end_job[index] = len(self.jobs)
                if self.open_regions:
                    for opened in [r for r in self.open_regions[::-1] if r.last == position]:
                        self._exit(Directive(Action.EXIT), opened)
            except InputError as error:
                place = self.graph.place_of(step) or self.plan.scenario.place_of("workload")
                raise error.at(place) from None
        while self.open_regions:
            self._exit(Directive(Action.EXIT), self.open_regions[-1])
        for datum in range(len(self.histories)):
            self._merge_if_reducing(datum)
        self.plan.costs = self.costs.costs
        self.plan.regions = list(self.region_numbers)
        self.costs.finish()
        self.manual.finish()

    # Tasks.

    def _add_task(self, task: Task, index: int) -> None:
        cost = self._cost(task, index)
        data, modes = task.data, task.modes
        plain = True
        for position in range(len(data)):
            datum = data[position]
            mode = modes[position]
            plain = plain and self.handles[datum].cached and mode <= READ_WRITE
            if mode != REDUCE and mode != SCRATCH:
                self._merge_if_reducing(datum)
        job = self._new_job(TASK, task, cost)
        job.priority = task.priority
        if cost.asynchronous is not None:
            job.synchronous = not cost.asynchronous
        node = -1 if plain else self._apply_policies(job, index)
        for position in range(len(job.data)):
            mode = job.modes[position]
            if mode != SCRATCH:
                earlier = self._history(job.data[position], node).access(job.index, mode)
                if self.infers or not plain:
                    self._depend(job, earlier)
        self._close_edges()
        for datum, size in cost.resizes:
            self._resize(job, datum, size)

    def _apply_policies(self, job: Job, index: int) -> int:
        """Returns the node that the task's manual operands bind it to, or -1."""
        handles = [self.handles[datum] for datum in job.data]
        if REDUCE in job.modes:  # only the runtime's own replicas can hold partial results
            pairs = zip(handles, job.modes, strict=True)
            job.modes = tuple([READ_WRITE if m == REDUCE and not h.cached else m for h, m in pairs])
        job.commutes = any(mode & ANY_ORDER for mode in job.modes)
        job.late_operands = any(h.unified or h.copied_every_kernel for h in handles)
        manual = [(h.index, mode) for h, mode in zip(handles, job.modes, strict=True) if h.manual]
        if not manual:
            return -1
        node = self.manual.place(self.graph.name_of(index), job.cost, manual)
        job.cost = self.costs.narrowed(job.cost, node)
        return node

    def _cost(self, task: Task, index: int) -> Cost:
        found = self.known_costs.get(id(task.kernel))
        if found is None:
            found = self.known_costs[id(task.kernel)] = _CostNode()
        for datum in task.data:
            found = found.child(self.forms[datum])
        if found.cost is None:
            slab_size = self.plan.parameters.slab_size
            sizes = [self.handles[datum].allocation for datum in dict.fromkeys(task.data)]
            room = sum([charged_size(size, slab_size) for size in sizes])
            data = [self.current[datum] for datum in task.data]
            found.cost = self.costs.cost(task, data, room, self.graph.name_of(index))
        return found.cost

    def _form(self, index: int) -> int:
        datum: Datum = self.current[index]
        key = (self.handles[index].allocation, datum.size, datum.shape, datum.dtype)
        return self.form_numbers.setdefault(key, len(self.form_numbers))

    def _resize(self, job: Job, datum: int, size: int) -> None:
        handle = self.handles[datum]
        name = handle.datum.name
        pairs = zip(job.data, job.modes, strict=True)
        if not any(operand == datum and mode & WRITE for operand, mode in pairs):
            problem = f"task '{job.name}' resizes '{name}' without writing it"
            raise InputError(problem, fix="Add it to the task's `writes`.")
        if size > handle.allocation:
            raise InputError(
                f"task '{job.name}' grows '{name}' to {format_size(size)}, past its allocation "
                f"of {format_size(handle.allocation)}",
                fix="Declare the datum with the largest size that it can reach.",
            )
        resized = replace(handle.datum, size=size, shape=())
        self.current[datum] = handle.datum if size == handle.allocation else resized
        self.forms[datum] = self._form(datum)
        self.plan.resizes.append((job.index, datum, size))

    # Directives.

    def _add_directive(self, step: Directive) -> None:
        before = len(self.jobs)
        if step.action is Action.HINT:
            for datum in step.data:
                self._merge_if_reducing(datum)
            job = self._new_job(_HINT, step, NO_COST)
            job.synchronous = False
            for datum in step.data:
                if self.handles[datum].cached:
                    self._depend(job, self.histories[datum].access(job.index, READ))
            self._close_edges()
        elif step.action is Action.ENTER:
            self._enter(step, step.region or Region(), -1)
        elif step.action is Action.EXIT:
            own = [opened for opened in self.open_regions if opened.last < 0]
            if not own:
                raise InputError("a data region is closed, but none is open")
            self._exit(step, own[-1])
        elif step.action is not Action.SYNC:
            for datum in step.data:
                if self.handles[datum].manual:
                    self._move(step, step.action, datum, self.manual.gpu(step.device))
        if len(self.jobs) == before:  # it moves nothing, but other steps may come after it
            action = Action.WAIT if step.action is Action.WAIT else Action.SYNC
            job = self._new_job(int(action), step, NO_COST)
            job.data = job.modes = ()
            self._close_edges()

    def _enter(self, step: Directive, region: Region, last: int) -> None:
        number = self.region_numbers.setdefault(region.name, len(self.region_numbers))
        self.open_regions.append(_OpenRegion(number, region, last))
        for datum, (copy_in, _) in clauses(self.graph, region).items():
            if self.handles[datum].manual:
                node = self.manual.gpu(region.device)
                if self._move(step, Action.ALLOCATE, datum, node) and copy_in:
                    self._move(step, Action.UPLOAD, datum, node)

    def _exit(self, step: Directive, opened: _OpenRegion) -> None:
        for datum, (_, copy_out) in clauses(self.graph, opened.region).items():
            if self.handles[datum].manual:
                node = self.manual.gpu(opened.region.device)
                if copy_out and self.manual.is_last_reference(datum, node):
                    self._move(step, Action.DOWNLOAD, datum, node)
                self._move(step, Action.FREE, datum, node)
        self.open_regions.remove(opened)

    def _move(self, step: Directive, action: Action, datum: int, node: int) -> bool:
        """Adds one operation on a manual datum, unless a buffer's other references make it moot."""
        home = self.handles[datum].home
        if action is Action.ALLOCATE or action is Action.FREE:
            counts = self.manual.retain if action is Action.ALLOCATE else self.manual.drop
            if not counts(datum, node):
                return False
            accesses = [(self._history(-1, node), WRITE), (self._history(datum, node), WRITE)]
        else:
            self.manual.copy(action, datum, node)
            source, destination = (home, node) if action is Action.UPLOAD else (node, home)
            accesses = [
                (self._history(datum, source), READ),
                (self._history(datum, destination), WRITE),
            ]
        job = self._new_job(int(action), step, NO_COST)
        job.data = (datum,)
        job.modes = (READ,)
        job.node = node
        job.size = self.current[datum].size
        job.cause = int(Cause.EXPLICIT if step.action is action else Cause.REGION)
        if step.asynchronous is not None:
            job.synchronous = not step.asynchronous
        for history, mode in accesses:
            self._depend(job, history.access(job.index, mode))
        self._close_edges()
        return True

    def _merge_if_reducing(self, datum: int) -> None:
        history = self.histories[datum]
        if history.mode == REDUCE:
            job = self._new_job(int(Action.MERGE), Step((datum,), (READ_WRITE,)), NO_COST)
            self._depend(job, history.access(job.index, READ_WRITE))
            self._close_edges()

    # Dependencies.

    def _history(self, datum: int, node: int) -> AccessHistory:
        if datum >= 0 and (not self.handles[datum].manual or node == self.handles[datum].home):
            return self.histories[datum]
        return self.gpu_histories.setdefault((datum, node), AccessHistory())

    def _new_job(self, action: int, step: Step, cost: Cost) -> Job:
        job = Job(len(self.jobs), action, step, cost)
        job.synchronous = self.synchronous
        if self.open_regions:
            job.region = self.open_regions[-1].index
        self.jobs.append(job)
        for earlier in step.after:
            self._depend(job, list(range(self.first_job[earlier], self.end_job[earlier])))
        return job

    def _depend(self, job: Job, earlier: list[int]) -> None:
        for index in earlier:
            successors = self.jobs[index].successors
            if index != job.index and not (successors and successors[-1] is job):
                successors.append(job)
                job.waiting += 1
                self.plan.predecessors.append(index)

    def _close_edges(self) -> None:
        edges = len(self.plan.predecessors)
        self.plan.predecessor_offsets.append(edges)
        if edges > MAX_EDGES:
            check_limit(edges, MAX_EDGES, "dependencies")


class _CostNode:
    """A trie over the forms of a kernel's operands. Most nodes only ever have one child."""

    def __init__(self) -> None:
        self.cost: Cost | None = None
        self._form = -1
        self._child: _CostNode | None = None
        self._children: dict[int, _CostNode] = {}

    def child(self, form: int) -> "_CostNode":
        if form != self._form or self._child is None:
            self._form = form
            self._child = self._children.setdefault(form, _CostNode())
        return self._child
