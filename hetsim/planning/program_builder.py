"""Turns a workload into a program: each step's class, its dependencies, and what regions do."""

from __future__ import annotations

from dataclasses import replace
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i32

from hetsim.core.dependencies import AccessHistory, topological_order
from hetsim.core.errors import InputError, suggest
from hetsim.core.limits import MAX_EDGES, check_limit
from hetsim.core.program import (
    ANY_ORDER,
    READ,
    READ_WRITE,
    REDUCE,
    SCRATCH,
    TASK,
    WRITE,
    Action,
    Policy,
    Region,
    Task,
)
from hetsim.core.scenario import Scenario
from hetsim.core.steps import DirectiveKind
from hetsim.core.timeline import Cause
from hetsim.core.units import format_size
from hetsim.planning.costs import CostTable
from hetsim.planning.manual import ManualData
from hetsim.planning.plan import (
    COMMUTES,
    LATE_OPERANDS,
    SYNCHRONOUS,
    ClassExample,
    Cost,
    Layout,
    Move,
    PlannedData,
    Program,
    charged_size,
)
from hetsim.planning.policies import clauses, locate_spans

_NO_SOURCE: Final = -1  # the index in the graph of a step that the graph does not list


class _OpenRegion:
    def __init__(self, index: int, region: Region, last: int) -> None:
        self.index = index
        self.region = region
        self.last = last  # the position that closes a scenario's region; -1 for the graph's own


class _Variable:
    """A datum at the point of the program that has been reached."""

    def __init__(self, planned: PlannedData, index: int) -> None:
        self.declared = self.current = planned.data[index]
        self.home = planned.homes[index]
        policy = self.declared.policy
        self.cached = policy is Policy.CACHED
        self.manual = policy is Policy.REGIONS or policy is Policy.EXPLICIT
        self.history = AccessHistory()
        self.form = 0  # equal for data that cost the same as operands


class _ClassTrie:
    """Finds a task's class from the forms of its operands, without hashing them."""

    def __init__(self) -> None:
        self.cost: Cost | None = None
        self._form = -1
        self._child: _ClassTrie | None = None  # the latest, since most nodes only ever have one
        self._children: dict[int, _ClassTrie] = {}

    def child(self, form: int) -> _ClassTrie:
        if form != self._form or self._child is None:
            self._form = form
            self._child = self._children.setdefault(form, _ClassTrie())
        return self._child


class ProgramBuilder:
    """A step of the graph is a `source`. It becomes one step of the program, or several."""

    def __init__(
        self, scenario: Scenario, layout: Layout, data: PlannedData, costs: CostTable
    ) -> None:
        self._scenario = scenario
        self._graph = scenario.graph
        self._sources = scenario.graph.steps
        self._infers = scenario.graph.infer_dependencies
        self._synchronous = layout.parameters.synchronous
        self._slab_size = layout.parameters.slab_size
        self._costs = costs
        self._program = Program()
        self._manual = ManualData(data, layout.nodes, self._slab_size)
        self._variables = vec[_Variable]([_Variable(data, n) for n in range(len(data.data))])
        self._forms: dict[object, int] = {}
        for variable in self._variables:
            self._set_form(variable)
        self._classes = [_ClassTrie() for _ in self._sources.kernels]
        # Under a manual policy each GPU's buffer has a history of its own, by datum and node.
        # Datum -1 stands for the GPU's memory, which keeps allocations and frees in order.
        self._gpu_histories: dict[tuple[int, int], AccessHistory] = {}
        self._open_regions: list[_OpenRegion] = []
        self._region_numbers: dict[str, int] = {}
        # Source i became the steps from first_step[i] up to end_step[i].
        self._first_step = vec[i32]([0] * len(self._sources))
        self._end_step = vec[i32]([0] * len(self._sources))
        self._latest_successor = vec[i32]()  # by step, so that no edge is added twice
        self._step = -1  # the one that is being added
        self._source = 0  # and the one that it comes from
        self._described = _NO_SOURCE  # the latest source whose details have been copied
        self._details = [
            (column, getattr(self._program.details, column.name))
            for column in self._sources.details.in_use()
        ]
        self._stream_ends: dict[int, int] = {}  # the latest step of each stream
        self._nodes = {node.name: index for index, node in enumerate(layout.nodes)}
        self._host_count = layout.host_count

    def build(self) -> Program:
        order = topological_order(self._graph)
        spans = locate_spans(self._scenario, order)[::-1]
        for position, source in enumerate(order):
            try:
                while spans and spans[-1][0] == position:
                    _, last, region = spans.pop()
                    self._enter(_NO_SOURCE, region, last)
                self._add(source)
                if self._open_regions:
                    for opened in [r for r in self._open_regions[::-1] if r.last == position]:
                        self._exit(_NO_SOURCE, opened)
            except InputError as error:
                place = self._graph.place_at(self._sources.line[source])
                raise error.at(place or self._scenario.place_of("workload")) from None
        while self._open_regions:
            self._exit(_NO_SOURCE, self._open_regions[-1])
        for datum in range(len(self._graph.data)):
            self._merge_if_reducing(datum)
        self._manual.finish()
        self._program.regions = list(self._region_numbers)
        self._share_unchanged_columns()
        _add_successors(self._program)
        return self._program

    def _add(self, source: int) -> None:
        self._source = source
        self._first_step[source] = self._step + 1
        if self._sources.action[source] == TASK:
            self._add_task(source)
        else:
            self._add_directive(source)
        self._end_step[source] = self._step + 1

    def _share_unchanged_columns(self) -> None:
        """Most programs have the very steps of their graph, which need not be held twice."""
        program, sources = self._program, self._sources
        if program.operand_offsets == sources.operand_offsets:
            program.operand_offsets = sources.operand_offsets
        if program.operand_datum == sources.operand_datum:
            program.operand_datum = sources.operand_datum
        if program.priority == sources.priority:
            program.priority, sources.is_priority_shared = sources.priority, True

    # Tasks.

    def _add_task(self, source: int) -> None:
        sources, program = self._sources, self._program
        first: int = sources.operand_offsets[source]
        end: int = sources.operand_offsets[source + 1]
        cost = self._cost(source, first, end)
        plain = True
        for operand in range(first, end):
            datum: int = sources.operand_datum[operand]
            mode: int = sources.operand_mode[operand]
            plain = plain and self._variables[datum].cached and mode <= READ_WRITE
            if mode != REDUCE and mode != SCRATCH:
                self._merge_if_reducing(datum)
        self._begin_step(TASK, source, cost.asynchronous)
        step = self._step
        for operand in range(first, end):
            datum = sources.operand_datum[operand]
            mode = sources.operand_mode[operand]
            # Only the runtime's own replicas can hold the partial results of a reduction.
            is_update = mode == REDUCE and not self._variables[datum].cached
            self._add_operand(datum, READ_WRITE if is_update else mode)
        self._end_operands()
        node = -1 if plain else self._apply_policies(source, cost)
        program.task_class[step] = (cost if node < 0 else self._narrowed(cost, node)).index
        first = program.operand_offsets[step]
        end = program.operand_offsets[step + 1]
        for operand in range(first, end):
            datum = program.operand_datum[operand]
            mode = program.operand_mode[operand]
            if mode != SCRATCH:
                earlier = self._history(datum, node).access(step, mode)
                if self._infers or not plain:
                    self._depend_on_all(earlier)
        self._end_edges()
        for datum, size in cost.resizes:
            self._resize(cost, datum, size)

    def _apply_policies(self, source: int, cost: Cost) -> int:
        """Returns the node that the task's manual operands bind it to, or -1."""
        manual = []
        for datum, mode in self._program.operands(self._step):
            variable = self._variables[datum]
            if mode & ANY_ORDER:
                self._program.flags[self._step] |= COMMUTES
            if variable.manual:
                manual.append((datum, mode))
            elif not variable.cached:
                self._program.flags[self._step] |= LATE_OPERANDS
        return self._manual.place(self._graph.name_of(source), cost, manual) if manual else -1

    def _cost(self, source: int, first: int, end: int) -> Cost:
        found = self._classes[self._sources.kind[source]]
        for operand in range(first, end):
            datum: int = self._sources.operand_datum[operand]
            found = found.child(self._variables[datum].form)
        if found.cost is None:
            task = self._sources[source]
            assert isinstance(task, Task)
            sizes = [self._variables[datum].declared.size for datum in dict.fromkeys(task.data)]
            room = sum([charged_size(size, self._slab_size) for size in sizes])
            data = [self._variables[datum].current for datum in task.data]
            example = ClassExample(task, data, room, self._graph.name_of(source))
            found.cost = self._costs.cost(task, data, room, example.name)
            if found.cost.index == len(self._program.classes):
                self._program.classes.append(example)
        return found.cost

    def _narrowed(self, cost: Cost, node: int) -> Cost:
        narrowed = self._costs.narrowed(cost, node)
        if narrowed.index == len(self._program.classes):
            self._program.classes.append((cost.index, node))
        return narrowed

    def _set_form(self, variable: _Variable) -> None:
        datum = variable.current
        key = (variable.declared.size, datum.size, datum.shape, datum.dtype)
        variable.form = self._forms.setdefault(key, len(self._forms))

    def _resize(self, cost: Cost, datum: int, size: int) -> None:
        variable, step = self._variables[datum], self._step
        declared = variable.declared
        task = self._program.names[step] or f"{cost.kernel.codelet}#{step}"
        if not any(d == datum and mode & WRITE for d, mode in self._program.operands(step)):
            problem = f"task '{task}' resizes '{declared.name}' without writing it"
            raise InputError(problem, fix="Add it to the task's `writes`.")
        if size > declared.size:
            raise InputError(
                f"task '{task}' grows '{declared.name}' to {format_size(size)}, past its "
                f"allocation of {format_size(declared.size)}",
                fix="Declare the datum with the largest size that it can reach.",
            )
        is_whole = size == declared.size
        variable.current = declared if is_whole else replace(declared, size=size, shape=())
        self._set_form(variable)
        self._program.resizes.append((step, datum, size))

    # Directives.

    def _add_directive(self, source: int) -> None:
        action, device, asynchronous, region, origin = self._kind_of(source)
        before = self._step
        if action is Action.SYNC or action is Action.COPY or action is Action.MEMSET:
            self._add_bare(int(action), source, asynchronous)
            if action is not Action.SYNC:
                device = device or ("gpu" if action is Action.MEMSET else "")
                self._program.source.set(self._step, self._node(origin))
                self._program.destination.set(self._step, self._node(device))
        elif action is Action.HINT:
            self._add_hint(source, self._sources[source].data)
        elif action is Action.ENTER:
            self._enter(source, region or Region(), -1)
        elif action is Action.EXIT:
            own = [opened for opened in self._open_regions if opened.last < 0]
            if not own:
                raise InputError("a data region is closed, but none is open")
            self._exit(source, own[-1])
        else:
            for datum in self._sources[source].data:
                if self._variables[datum].manual:
                    self._move(source, action, datum, self._manual.gpu(device))
        if self._step == before:  # it moves nothing, but other steps may come after it
            self._add_bare(int(action if action is Action.WAIT else Action.SYNC), source, None)

    def _kind_of(self, source: int) -> DirectiveKind:
        return self._sources.directive_kinds[self._sources.kind[source]]

    def _node(self, name: str) -> float:
        """An empty name or `cpu` is the first host, and `gpu` is the first GPU."""
        node = self._nodes.get(name, {"": 0, "cpu": 0, "gpu": self._host_count}.get(name, -1))
        if not 0 <= node < len(self._nodes):
            raise InputError(f"'{name}' is no memory of this run", fix=suggest(name, self._nodes))
        return float(node)

    def _add_bare(self, action: int, source: int, asynchronous: bool | None) -> None:
        self._begin_step(action, source, asynchronous)
        self._end_operands()
        self._end_edges()

    def _add_hint(self, source: int, data: tuple[int, ...]) -> None:
        for datum in data:
            self._merge_if_reducing(datum)
        self._begin_step(int(Action.HINT), source, True)
        for datum in data:
            self._add_operand(datum, READ)
            if self._variables[datum].cached:
                self._depend_on_all(self._variables[datum].history.access(self._step, READ))
        self._end_operands()
        self._end_edges()

    def _enter(self, source: int, region: Region, last: int) -> None:
        number = self._region_numbers.setdefault(region.name, len(self._region_numbers))
        self._open_regions.append(_OpenRegion(number, region, last))
        for datum, (copy_in, _) in clauses(self._graph, region).items():
            if self._variables[datum].manual:
                node = self._manual.gpu(region.device)
                if self._move(source, Action.ALLOCATE, datum, node) and copy_in:
                    self._move(source, Action.UPLOAD, datum, node)

    def _exit(self, source: int, opened: _OpenRegion) -> None:
        for datum, (_, copy_out) in clauses(self._graph, opened.region).items():
            if self._variables[datum].manual:
                node = self._manual.gpu(opened.region.device)
                if copy_out and self._manual.is_last_reference(datum, node):
                    self._move(source, Action.DOWNLOAD, datum, node)
                self._move(source, Action.FREE, datum, node)
        self._open_regions.remove(opened)

    def _move(self, source: int, action: Action, datum: int, node: int) -> bool:
        """Adds one operation on a manual datum, unless the buffer has other references."""
        variable = self._variables[datum]
        if action is Action.ALLOCATE or action is Action.FREE:
            counts = self._manual.retain if action is Action.ALLOCATE else self._manual.drop
            if not counts(datum, node):
                return False
            accesses = [(self._history(-1, node), WRITE), (self._history(datum, node), WRITE)]
        else:
            self._manual.copy(action, datum, node)
            ends = (variable.home, node) if action is Action.UPLOAD else (node, variable.home)
            accesses = [
                (self._history(datum, ends[0]), READ),
                (self._history(datum, ends[1]), WRITE),
            ]
        asynchronous, cause = None, Cause.REGION
        if source != _NO_SOURCE:
            written, _, asynchronous, _, _ = self._kind_of(source)
            cause = Cause.EXPLICIT if written is action else cause
        self._begin_step(int(action), source, asynchronous)
        self._program.moves[self._step] = Move(node, variable.current.size, int(cause))
        self._add_operand(datum, READ)
        self._end_operands()
        for history, mode in accesses:
            self._depend_on_all(history.access(self._step, mode))
        self._end_edges()
        return True

    def _merge_if_reducing(self, datum: int) -> None:
        history = self._variables[datum].history
        if history.mode == REDUCE:
            self._begin_step(int(Action.MERGE), _NO_SOURCE, None)
            self._add_operand(datum, READ_WRITE)
            self._end_operands()
            self._depend_on_all(history.access(self._step, READ_WRITE))
            self._end_edges()

    # Rows and dependencies.

    def _history(self, datum: int, node: int) -> AccessHistory:
        if datum >= 0:
            variable = self._variables[datum]
            if not variable.manual or node == variable.home:
                return variable.history
        return self._gpu_histories.setdefault((datum, node), AccessHistory())

    def _begin_step(self, action: int, source: int, asynchronous: bool | None) -> None:
        program, sources = self._program, self._sources
        self._step += 1
        is_listed = source != _NO_SOURCE
        synchronous = self._synchronous if asynchronous is None else not asynchronous
        region = self._open_regions[-1].index if self._open_regions else -1
        program.action = append(program.action, action)
        program.task_class = append(program.task_class, -1)
        program.priority = append(program.priority, sources.priority[source] if is_listed else 0)
        program.line = append(program.line, sources.line[source] if is_listed else 0)
        program.region = append(program.region, region)
        program.flags = append(program.flags, SYNCHRONOUS if synchronous else 0)
        program.names.append(sources.name_of(source))
        self._latest_successor = append(self._latest_successor, self._step)
        if self._details:
            self._copy_details(source)
        if len(sources.after) and is_listed:
            for earlier in sources.after_of(source):
                first: int = self._first_step[earlier]
                end: int = self._end_step[earlier]
                for step in range(first, end):
                    self._depend_on(step)

    def _copy_details(self, source: int) -> None:
        """A step that the graph does not list is submitted by the thread of the nearest one."""
        step, details = self._step, self._program.details
        if source == _NO_SOURCE:
            details.thread.set(step, self._sources.details.thread.get(self._source))
            return
        for column, copy in self._details:
            if source != self._described or copy is details.thread or copy is details.stream:
                copy.set(step, column.get(source))
        self._described = source
        stream = details.stream.whole(step)
        if stream >= 0:
            self._depend_on(self._stream_ends.get(stream, step))
            self._stream_ends[stream] = step

    def _add_operand(self, datum: int, mode: int) -> None:
        program = self._program
        program.operand_datum = append(program.operand_datum, datum)
        program.operand_mode = append(program.operand_mode, mode)

    def _end_operands(self) -> None:
        count: int = len(self._program.operand_datum)
        self._program.operand_offsets = append(self._program.operand_offsets, count)

    def _depend_on_all(self, steps: vec[i32]) -> None:
        for step in steps:
            self._depend_on(step)

    def _depend_on(self, earlier: int) -> None:
        if self._latest_successor[earlier] != self._step:
            self._latest_successor[earlier] = self._step
            self._program.predecessors = append(self._program.predecessors, earlier)

    def _end_edges(self) -> None:
        count: int = len(self._program.predecessors)
        if count > MAX_EDGES:
            check_limit(count, MAX_EDGES, "dependencies")
        self._program.predecessor_offsets = append(self._program.predecessor_offsets, count)


def _add_successors(program: Program) -> None:
    """Turns the edges round by a counting sort, which leaves each step's successors in order."""
    count: int = len(program.action)
    offsets = vec[i32]([0] * (count + 1))
    successors = vec[i32]([0] * len(program.predecessors))
    earlier: int
    for earlier in program.predecessors:
        offsets[earlier] += 1
    for step in range(count):
        offsets[step + 1] += offsets[step]
    # Filling each step's range from its end leaves its offset at the start of that range.
    for step in range(count - 1, -1, -1):
        first: int = program.predecessor_offsets[step]
        end: int = program.predecessor_offsets[step + 1]
        for edge in range(first, end):
            earlier = program.predecessors[edge]
            offsets[earlier] -= 1
            position: int = offsets[earlier]
            successors[position] = step
    program.successor_offsets = offsets
    program.successors = successors
