"""Data that the program moves itself. Where each is, and where it is fresh, is known in advance."""

from hetsim.core.errors import InputError, listing, suggest, warn
from hetsim.core.program import READ, WRITE, Action
from hetsim.core.units import format_size
from hetsim.planning.plan import NEVER, CopyEstimates, Cost, Layout, PlannedData, charged_size


class ManualData:
    """Follows the program in order, and refuses what would go wrong. The caller places errors."""

    def __init__(self, data: PlannedData, layout: Layout, copies: CopyEstimates) -> None:
        self.data = data.data
        self.homes = data.homes
        self.nodes = nodes = layout.nodes
        self.slab_size = layout.parameters.slab_size
        self._implied_regions = data.implied_regions
        self._copies = copies
        self._confined: dict[tuple[str, int], str] = {}  # by codelet and node, the first such task
        self._fresh: dict[int, int] = {}  # by datum, the nodes that hold its value, a bit each
        self._references: dict[tuple[int, int], int] = {}  # by datum and GPU
        self._held = [0] * len(nodes)
        for index, (datum, start) in enumerate(zip(data.data, data.starts, strict=True)):
            if datum.policy is not None and datum.policy.manual:
                self._fresh[index] = 0 if start < 0 else 1 << start
                if start >= 0 and nodes[start].is_gpu:
                    self.retain(index, start)

    def gpu(self, name: str) -> int:
        gpus = {node.name: index for index, node in enumerate(self.nodes) if node.is_gpu}
        if name.casefold() in ("", "gpu"):
            return next(iter(gpus.values()))
        if name not in gpus:
            raise InputError(f"'{name}' is no GPU of this run", fix=suggest(name, gpus))
        return gpus[name]

    def retain(self, datum: int, node: int) -> bool:
        """Counts a reference to a GPU buffer. True if it is the first, and so allocates."""
        count = self._references[datum, node] = self._references.get((datum, node), 0) + 1
        if count == 1:
            self._held[node] += charged_size(self.data[datum].size, self.slab_size)
            gpu = self.nodes[node]
            if 0 < gpu.capacity < self._held[node]:
                raise InputError(
                    f"too little memory on {gpu.name} to allocate '{self._name(datum)}': the "
                    f"program would hold {format_size(self._held[node])} there, of "
                    f"{format_size(gpu.capacity)} usable",
                    fix="Free other data first, or use the `cached` policy, which evicts.",
                )
        return count == 1

    def is_last_reference(self, datum: int, node: int) -> bool:
        return self._references.get((datum, node)) == 1

    def drop(self, datum: int, node: int) -> bool:
        """Gives up a reference. True if it was the last, and so frees."""
        self._require(datum, node, "freed")
        self._references[datum, node] -= 1
        if self._references[datum, node]:
            return False
        del self._references[datum, node]
        self._held[node] -= charged_size(self.data[datum].size, self.slab_size)
        self._fresh[datum] &= ~(1 << node)
        return True

    def copy(self, action: Action, datum: int, node: int) -> None:
        self._require(datum, node, "copied")
        home = self.homes[datum]
        source, destination = (home, node) if action is Action.UPLOAD else (node, home)
        if self._fresh[datum] & (1 << source):
            self._fresh[datum] |= 1 << destination
        elif self._fresh[datum] & (1 << destination):
            self._fresh[datum] &= ~(1 << destination)
            warn(
                f"the stale '{self._name(datum)}' of {self.nodes[source].name} is copied over "
                f"the up-to-date one in {self.nodes[destination].name}"
            )

    def implicit_region(self, cost: Cost, modes: dict[int, int]) -> tuple[int, list[int]]:
        """The GPU of a task with these manual data, and those to copy there for it alone.

        An OpenACC kernel copies in and out what no region holds. A task does the same, unless it
        is quicker on the host, or the user has asked for `regions` and so for no such copies.
        """
        gpus, holding = self._able_gpus(cost, list(modes))
        node = (holding or gpus or [-1])[0]
        absent = [datum for datum in modes if (datum, node) not in self._references]
        if node < 0 or not absent or not self._implied_regions.issuperset(absent):
            return node, []
        on_gpu, room = cost.seconds[node], self._held[node]
        for datum in absent:
            size, home = self.data[datum].size, self.homes[datum]
            room += charged_size(size, self.slab_size)
            on_gpu += self._copies.seconds(home, node, size) if modes[datum] & READ else 0.0
            on_gpu += self._copies.seconds(node, home, size) if modes[datum] & WRITE else 0.0
        on_host = NEVER if holding else cost.seconds[self.homes[absent[0]]]
        if on_host <= on_gpu or (on_host != NEVER and 0 < self.nodes[node].capacity < room):
            return node, []
        return node, absent

    def _able_gpus(self, cost: Cost, data: list[int]) -> tuple[list[int], list[int]]:
        """The GPUs that can run a task, and those of them that hold some of its data."""
        gpus = [n for n, node in enumerate(self.nodes) if node.is_gpu and cost.nodes & (1 << n)]
        return gpus, [n for n in gpus if any((datum, n) in self._references for datum in data)]

    def place(self, task: str, cost: Cost, operands: list[tuple[int, int]]) -> int:
        """The node where a task with these manual operands runs: the GPU that has its data."""
        able = [node for node in range(len(self.nodes)) if cost.nodes & (1 << node)]
        gpus, holding = self._able_gpus(cost, [datum for datum, _ in operands])
        home = self.homes[operands[0][0]]
        candidates = holding or ([home] if home in able else gpus or able)
        faults = {node: self._fault(task, operands, node) for node in candidates}
        node = next((node for node in candidates if faults[node] is None), candidates[0])
        if (fault := faults[node]) is not None:
            raise fault
        if min(cost.seconds) < cost.seconds[node]:
            self._confined.setdefault((cost.kernel.codelet, node), task)
        for datum, mode in operands:
            if mode & WRITE:
                self._fresh[datum] = 1 << node
        return node

    def _fault(self, task: str, operands: list[tuple[int, int]], node: int) -> InputError | None:
        where = self.nodes[node]
        for datum, mode in operands:
            name = self._name(datum)
            if (datum, node) not in self._references and node != self.homes[datum]:
                return InputError(
                    f"task '{task}' uses '{name}', which is absent from {where.name}",
                    fix="Name it in a data region around the task, allocate and upload it first, "
                    "or give it another policy.",
                )
            if mode & READ and not self._fresh[datum] & (1 << node):
                fresh = [n.name for i, n in enumerate(self.nodes) if self._fresh[datum] >> i & 1]
                state = f"its value is in {listing(fresh)}" if fresh else "no memory has its value"
                return InputError(
                    f"task '{task}' reads '{name}', which is stale on {where.name}: {state}",
                    fix=f"Copy it {'in' if where.is_gpu else 'out'} first, with a region's clause, "
                    "an update or a copy.",
                )
        return None

    def finish(self) -> None:
        for node in dict.fromkeys(node for _, node in self._confined):
            tasks = [f"'{task}'" for (_, n), task in self._confined.items() if n == node]
            warn(
                f"the data policy keeps {listing(tasks, 4)} on {self.nodes[node].name}, where the "
                "data are, though the kernel is quicker on another device"
            )
        stranded = [
            self._name(datum)
            for datum, fresh in self._fresh.items()
            if fresh and not fresh >> self.homes[datum] & 1
            if not self.data[datum].temporary
        ]
        if stranded:
            warn(f"the program never copies {listing(stranded)} back, so no time is counted for it")

    def _require(self, datum: int, node: int, done: str) -> None:
        if (datum, node) not in self._references:
            raise InputError(
                f"'{self._name(datum)}' cannot be {done}: it is absent from "
                f"{self.nodes[node].name}",
                fix="Allocate it there first, or name it in a data region around this step.",
            )

    def _name(self, datum: int) -> str:
        return self.data[datum].name
