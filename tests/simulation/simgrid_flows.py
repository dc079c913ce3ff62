"""Times flows in SimGrid. Run by the system's Python, which has the bindings.

Standard input holds {"links": {name: bandwidth}, "flows": [{start, size, latency, links}]};
standard output gets the time at which each flow ends.
"""

import json
import sys

import simgrid

# What StarPU's platform files set, to take TCP out of SimGrid's model.
SETTINGS = [
    "TCP-gamma:-1",
    "latency-factor:1",
    "bandwidth-factor:1",
    "crosstraffic:0",
    "weight-S:0",
]


def main():
    case = json.load(sys.stdin)
    engine = simgrid.Engine(["flows", *(f"--cfg=network/{setting}" for setting in SETTINGS)])
    zone = simgrid.NetZone.create_full_zone("zone")
    links = {name: zone.create_link(name, rate).seal() for name, rate in case["links"].items()}
    ends = [None] * len(case["flows"])

    def send(number, source, destination):
        flow = case["flows"][number]
        simgrid.this_actor.sleep_for(flow["start"])
        simgrid.Comm.sendto(source, destination, flow["size"])
        ends[number] = simgrid.Engine.clock

    pairs = []
    for number, flow in enumerate(case["flows"]):
        source, destination = (zone.create_host(f"{end}{number}", 1.0).seal() for end in "ab")
        # Latency belongs to links in SimGrid, so each flow has a wide one of its own for it.
        delay = zone.create_link(f"delay{number}", 1e12).set_latency(flow["latency"]).seal()
        route = [simgrid.LinkInRoute(link) for link in (delay, *map(links.get, flow["links"]))]
        zone.add_route(source.netpoint, destination.netpoint, None, None, route, False)
        pairs.append((source, destination))
    zone.seal()
    for number, (source, destination) in enumerate(pairs):
        simgrid.Actor.create(f"send{number}", source, send, number, source, destination)
    engine.run()
    print(json.dumps(ends), flush=True)


if __name__ == "__main__":
    main()
