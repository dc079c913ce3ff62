"""Simulated copies. Those between the same two memories go one after another, as on CUDA."""

from __future__ import annotations

from typing import Final

from librt.vecs import vec

from hetsim.core.errors import warn
from hetsim.core.platform import Gpu
from hetsim.core.queues import Fifo
from hetsim.core.timeline import Cause
from hetsim.planning.plan import Plan
from hetsim.runtime.machine import Copy
from hetsim.simulation.clock import Clock
from hetsim.simulation.sharing import Fabric, Flow, Resource

_PAGE_FAULT: Final = int(Cause.PAGE_FAULT)
# Where a platform gives no staging rate, this is assumed. It is about what one core can copy.
DEFAULT_STAGING_RATE: Final = 10e9


class CopyStream(Flow):
    """Moves one copy at a time, each as one or more pieces: a delay, then a flow."""

    def __init__(
        self,
        plan: Plan,
        fabric: Fabric,
        resources: dict[str, Resource],
        ends: tuple[int, int],
    ) -> None:
        route = plan.network.routes[ends]
        super().__init__(route, resources)
        self.fabric = fabric
        self.latency = route.latency
        self._idle_latency = plan.parameters.copy_latency
        self._pageable_latency = plan.parameters.pageable_latency
        self.issued: Fifo[Copy] = Fifo()  # the first is under way
        self._unsent = 0
        self._piece = 0
        self._staged = False
        devices = plan.platform.devices
        source, destination = devices[ends[0]], devices[ends[1]]
        gpus = [device for device in (destination, source) if isinstance(device, Gpu)]
        self._gpu = gpus[0] if gpus else None
        self._staging_rate = 0.0
        self._stages = len(gpus) == 1
        if self._stages:
            upload = gpus[0] is destination
            self._staging_rate = gpus[0].staging_upload if upload else gpus[0].staging_download

    def enqueue(self, copy: Copy) -> None:
        if self.issued.add(copy).previous is None:
            self._begin(copy, self._idle_latency)

    def _begin(self, copy: Copy, delay: float) -> None:
        self._unsent = copy.size
        self._staged = self._stages and copy.pageable
        copy.start = self.fabric.clock.now
        copy.pieces = 0
        self._send_piece(copy, delay + self._pageable_latency if self._staged else delay)

    def _send_piece(self, copy: Copy, delay: float) -> None:
        delay += self.latency
        self._piece = self._unsent
        gpu = self._gpu
        if gpu is not None and self._staged:
            self._piece = min(self._unsent, gpu.staging_piece)
            staging = self._piece / (self._staging_rate or self._assume_staging_rate(gpu))
            copy.staging += staging
            delay += staging
        elif gpu is not None and copy.cause == _PAGE_FAULT:
            delay += -(-copy.size // gpu.page_size) * gpu.fault_cost
        self._unsent -= self._piece
        copy.pieces += 1
        clock = self.fabric.clock
        clock.call_at(clock.now + delay, self)

    def _assume_staging_rate(self, gpu: Gpu) -> float:
        warn(
            f"the platform gives {gpu.name} no staging rate for pageable memory, so "
            f"{DEFAULT_STAGING_RATE / 1e9:g} GB/s is assumed; `hetsim calibrate` measures it"
        )
        self._staging_rate = DEFAULT_STAGING_RATE
        return self._staging_rate

    def time_is_up(self) -> None:
        self.fabric.start(self, self._piece)

    def drained(self) -> None:
        entry = self.issued.first
        assert entry is not None
        if self._unsent:
            self._send_piece(entry.item, 0.0)
            return
        copy = self.issued.remove(entry)
        copy.end = self.fabric.clock.now
        copy.ended()
        if self.issued.first is not None:
            self._begin(self.issued.first.item, 0.0)


class CopyStreams:
    """A route's stream is made when it is first used, since most on a large machine never are."""

    def __init__(self, plan: Plan, clock: Clock) -> None:
        self._plan = plan
        self._fabric = Fabric(clock)
        self._resources = {name: Resource(rate) for name, rate in plan.network.bandwidths.items()}
        self._node_count = len(plan.nodes)
        self._streams = vec[CopyStream | None]([None] * (self._node_count * self._node_count))

    def enqueue(self, copy: Copy) -> None:
        pair = copy.source * self._node_count + copy.destination
        stream = self._streams[pair]
        if stream is None:
            ends = (copy.source, copy.destination)
            stream = self._streams[pair] = CopyStream(
                self._plan, self._fabric, self._resources, ends
            )
        stream.enqueue(copy)

    def is_uploading(self, gpu: int) -> bool:
        for host in range(self._plan.host_count):
            stream = self._streams[host * self._node_count + gpu]
            if stream is not None and stream.issued.first is not None:
                return True
        return False
