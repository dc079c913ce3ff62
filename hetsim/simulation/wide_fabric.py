"""Link sharing on a cluster, where most flows have nothing to do with most others."""

from __future__ import annotations

from librt.vecs import append, vec

from hetsim.planning.plan import NEVER
from hetsim.runtime.machine import Activity
from hetsim.simulation.clock import Timer
from hetsim.simulation.sharing import Fabric, Flow, Resource, share


class _Component(Activity):
    """Flows that are joined by the resources that they share. A timer stands for the first end."""

    def __init__(self, fabric: WideFabric, flows: vec[Flow]) -> None:
        self.fabric = fabric
        self.flows = flows
        self.updated = fabric.clock.now
        self.timer: Timer | None = None

    def dissolve(self) -> None:
        """Brings the flows up to date, and leaves them for the fabric to regroup."""
        if self.timer is not None:
            self.timer.activity = None
        elapsed = self.fabric.clock.now - self.updated
        for flow in self.flows:
            flow.remaining = max(flow.remaining - flow.rate * elapsed, 0.0)
            flow.component = None

    def time_is_up(self) -> None:
        self.timer = None
        self.dissolve()
        self.fabric.end_flows(self.flows)


class WideFabric(Fabric):
    """Gives the rates that a Fabric does, but shares again only where a flow starts or ends."""

    def add(self, flow: Flow) -> None:
        for crossing in flow.crossings:
            resource = crossing.resource
            if len(resource.flows):
                component = resource.flows[0].component
                if isinstance(component, _Component):
                    component.dissolve()
            resource.flows = append(resource.flows, flow)
        self._group(flow)

    def end_flows(self, flows: vec[Flow]) -> None:
        now = self.clock.now
        drained = vec[Flow]([flow for flow in flows if flow.ends_at <= now])
        for flow in drained:
            for crossing in flow.crossings:
                _leave(crossing.resource, flow)
        for flow in flows:
            if flow.component is None and flow.ends_at > now:
                self._group(flow)
        for flow in drained:
            flow.drained()

    def _group(self, first: Flow) -> None:
        """Finds the component of a flow, and sets its rates and its timer."""
        flows = vec[Flow]([first])
        component = first.component = _Component(self, flows)
        position = 0
        while position < len(flows):
            for crossing in flows[position].crossings:
                if crossing.resource.component is not component:
                    crossing.resource.component = component
                    for other in crossing.resource.flows:
                        if other.component is None:
                            other.component = component
                            flows = append(flows, other)
            position += 1
        component.flows = flows
        share(flows)
        earliest = NEVER
        for flow in flows:
            flow.ends_at = component.updated + flow.remaining / flow.rate
            earliest = min(earliest, flow.ends_at)
        component.timer = self.clock.call_at(earliest, component)


def _leave(resource: Resource, flow: Flow) -> None:
    resource.flows = vec[Flow]([other for other in resource.flows if other is not flow])
    resource.component = None
