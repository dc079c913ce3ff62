"""Link sharing, against SimGrid's recorded timings and against SimGrid itself."""

import csv
import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from hetsim.core.graph import TaskGraph
from hetsim.core.parameters import RuntimeChoice
from hetsim.core.platform import Gpu, Host, Platform, Route
from hetsim.core.program import READ, WRITE, Datum, Kernel, Task
from hetsim.core.scenario import Scenario, SchedulerChoice
from hetsim.formats.starpu.sampling import import_platform
from hetsim.study.simulate import simulate

SYSTEM_PYTHON = "/usr/bin/python3"


def copy_ends(platform, flows):
    """A flow is (source, destination, bytes, start): a task makes a datum and another reads it."""
    graph = TaskGraph()
    for number, (source, destination, size, start) in enumerate(flows):
        datum = (graph.declare(Datum(f"d{number}", size, home=source, temporary=True)),)
        if start:
            graph.append(Task(Kernel("make", {source: start}), datum, (WRITE,)))
        graph.append(Task(Kernel("use", {destination: 0.0}), datum, (READ,)))
    scenario = Scenario(platform=platform, graph=graph, runtime=RuntimeChoice("ideal"))
    copies = simulate(scenario, SchedulerChoice("dmda")).copies
    assert sorted(copies.datum) == list(range(len(flows)))
    return list(copies.end[copies.datum.argsort()])


@pytest.mark.filterwarnings("ignore::hetsim.core.errors.HetsimWarning")
def test_simultaneous_copies_on_starpus_machines(shared):
    with (shared / "starpu/simgrid/network_probe.csv").open() as file:
        rows = list(csv.reader(file))[1:]
    hosts = dict.fromkeys(row[0] for row in rows)
    platforms = {host: import_platform(shared / "starpu/sampling", host) for host in hosts}
    checked = 0
    for host, transfers, microseconds in rows:
        names = transfers.replace("RAM", "host").replace("CUDA", "gpu").split(" + ")
        ends = copy_ends(platforms[host], [(*name.split(">"), 3686400, 0) for name in names])
        expected = [float(word) * 1e-6 for word in microseconds.split()]
        assert ends == pytest.approx(expected, rel=1e-3), (host, transfers)
        checked += len(expected)
    assert checked == 69


@pytest.fixture(scope="module")
def simgrid():
    command = [SYSTEM_PYTHON, "-c", "import simgrid"]
    found = (
        Path(SYSTEM_PYTHON).exists() and not subprocess.run(command, capture_output=True).returncode
    )
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("python3-simgrid is not installed")

    def run(case):
        script = Path(__file__).with_name("simgrid_flows.py")
        done = subprocess.run(
            [SYSTEM_PYTHON, script],
            input=json.dumps(case),
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize("seed", range(12))
def test_random_flows_end_when_they_do_in_simgrid(simgrid, seed):
    rng = random.Random(seed)
    links = {f"link{n}": rng.uniform(1e6, 1e7) for n in range(rng.randint(2, 8))}
    flows = [
        {
            "start": rng.choice([0.0, rng.uniform(0.1, 2)]),
            "size": rng.randint(10**5, 10**7),
            "latency": rng.uniform(1e-3, 2e-2),
            "links": rng.choices(list(links), k=rng.randint(1, 4)),  # some come twice
        }
        for _ in range(rng.randint(4, 20))
    ]
    gpus = [Gpu(name=f"{end}{n}", kind="k", memory=0) for n in range(len(flows)) for end in "ab"]
    unused = Route(resources=("link0",))
    routes = {ends: unused for gpu in gpus for ends in (("host", gpu.name), (gpu.name, "host"))}
    for n, flow in enumerate(flows):
        latency = flow["latency"]
        routes[f"a{n}", f"b{n}"] = Route(
            resources=tuple(flow["links"]), latency=latency, weight=1 / latency
        )
    host = Host(name="host", kind="cpu", memory=0, workers=0)
    platform = Platform(name="p", hosts=(host,), gpus=tuple(gpus), resources=links, routes=routes)
    ours = copy_ends(
        platform, [(f"a{n}", f"b{n}", f["size"], f["start"]) for n, f in enumerate(flows)]
    )
    assert ours == pytest.approx(simgrid({"links": links, "flows": flows}), rel=1e-6)
