"""Sharing links by components gives what sharing them all at once does."""

from random import Random

import pytest

from hetsim.core.platform import Route
from hetsim.simulation.clock import Clock
from hetsim.simulation.sharing import Fabric, Flow, Resource
from hetsim.simulation.wide_fabric import WideFabric


class Transfer(Flow):
    def __init__(self, fabric, route, resources, size):
        super().__init__(route, resources)
        self.fabric, self.size = fabric, size

    def time_is_up(self):
        self.fabric.start(self, self.size)

    def drained(self):
        self.end = self.fabric.clock.now


def ends(kind, seed):
    rng, clock = Random(seed), Clock(False)
    fabric = kind(clock)
    resources = {f"link{n}": Resource(rng.choice([1.0, 2.0, 5.0])) for n in range(12)}
    transfers = []
    for _ in range(80):
        route = Route(resources=tuple(rng.choices(list(resources), k=rng.randint(1, 3))))
        transfers.append(Transfer(fabric, route, resources, rng.choice([1.0, 2.0, rng.random()])))
        clock.call_at(rng.choice([rng.randrange(20), rng.uniform(0, 20)]), transfers[-1])
    clock.run()
    return [transfer.end for transfer in transfers]


@pytest.mark.parametrize("seed", range(10))
def test_flows_end_when_they_do_in_one_fabric(seed):
    assert ends(WideFabric, seed) == pytest.approx(ends(Fabric, seed))
