"""A scenario made ready for one run, on any machine."""

from array import array

from hetsim.core.errors import InputError, listing
from hetsim.core.network import build_network
from hetsim.core.platform import Device, Gpu
from hetsim.core.program import Datum
from hetsim.core.scenario import Scenario
from hetsim.core.timeline import NodeInfo, WorkerInfo
from hetsim.core.units import format_size
from hetsim.planning.policies import resolve_data
from hetsim.runtime.job import Cost, Job
from hetsim.runtime.memory import charged_size
from hetsim.runtime.replicas import Handle


class Plan:
    """The platform in use and the data. `planner.make_plan` adds the jobs."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.seed = scenario.seed
        try:
            self.parameters = scenario.parameters()
        except InputError as error:
            raise error.at(scenario.place_of("runtime")) from None
        try:
            self.platform = scenario.platform.using(scenario.use)
        except InputError as error:
            raise error.at(scenario.place_of("use")) from None
        self.network = build_network(self.platform)
        self.nodes = [self._node(device) for device in self.platform.devices]
        self.workers = self._workers()
        self.data = resolve_data(scenario, self.platform)
        self.handles = self._handles(self.data)
        self.jobs: list[Job] = []
        self.costs: list[Cost] = []
        self.regions: list[str] = []
        self.resizes: list[tuple[int, int, int]] = []
        # Job i waits for predecessors[predecessor_offsets[i]:predecessor_offsets[i + 1]].
        self.predecessor_offsets = array("q", [0])
        self.predecessors = array("q")

    def _node(self, device: Device) -> NodeInfo:
        if not isinstance(device, Gpu):
            return NodeInfo(device.name, device.kind, False, device.memory)
        capacity = self.scenario.use.gpu_memory
        if capacity is None and device.memory:
            capacity = int(device.memory * self.parameters.usable_memory)
        if capacity == 0:
            raise InputError(
                f"too little memory: none of {device.name}'s is usable",
                self.scenario.place_of("use"),
                "Give it some, or leave the GPU out with `use: {gpus: 0}`.",
            )
        capacity = capacity or 0
        slab_size = self.parameters.slab_size
        data = self.scenario.graph.data
        if 0 < slab_size < capacity and all(datum.size * 8 <= slab_size for datum in data):
            capacity -= capacity % slab_size  # only whole slabs can be had
        return NodeInfo(device.name, device.kind, True, capacity)

    def _workers(self) -> list[WorkerInfo]:
        hosts = self.platform.hosts
        workers = [WorkerInfo(g.name, len(hosts) + n) for n, g in enumerate(self.platform.gpus)]
        cpu_nodes = [node for node, host in enumerate(hosts) for _ in range(host.workers)]
        workers += [WorkerInfo(f"cpu{n}", node) for n, node in enumerate(cpu_nodes)]
        if not workers:
            raise InputError(
                "this run has no worker",
                self.scenario.place_of("use"),
                "Use at least one CPU worker or one GPU.",
            )
        return workers

    def _handles(self, data: list[Datum]) -> list[Handle]:
        node_of = {node.name: index for index, node in enumerate(self.nodes)}
        host_count = len(self.platform.hosts)
        slab_size = self.parameters.slab_size
        held = [0] * len(self.nodes)
        handles: list[Handle] = []
        for index, datum in enumerate(data):
            start = node_of[datum.home]
            handle = Handle(index, datum, start if start < host_count else 0, len(self.nodes))
            if datum.initialized:
                handle.valid = 1 << start
                held[start] += charged_size(datum.size, 0 if start < host_count else slab_size)
            handles.append(handle)
        for node, size in zip(self.nodes, held, strict=True):
            if 0 < node.capacity < size:
                names = listing([datum.name for datum in data if datum.home == node.name], 4)
                raise InputError(
                    f"too little memory: {names} start in {node.name} and take "
                    f"{format_size(size)}, but it holds {format_size(node.capacity)}",
                    self.scenario.place_of("workload"),
                    "Use less data, or a platform with more memory.",
                )
        return handles
