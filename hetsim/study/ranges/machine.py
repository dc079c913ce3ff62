"""What is uncertain about a scenario's machine, and about its kernels' times."""

import math
from collections.abc import Iterator

import numpy as np

from hetsim.analysis.columns import kernel_seconds, task_nodes
from hetsim.core.ranges import END_OF_RANGE, Doubt
from hetsim.core.scenario import Scenario
from hetsim.core.timeline import Timeline

CALIBRATE = "hetsim calibrate"
_TIMED = ("measured", "recorded", "interpolated", "extrapolated", "scaled", "speed-up")
_GUESSES = {
    "interpolated": "times between the sizes that were measured",
    "extrapolated": "times beyond the sizes that were measured",
    "scaled": "times that were scaled from one core",
    "roofline": "times that come from a roofline",
}


def doubts_of_machine(scenario: Scenario, timeline: Timeline) -> Iterator[Doubt]:
    """What a user has stated is taken at their word."""
    platform, assumed = scenario.platform, scenario.assumptions
    is_kind = platform.is_bundled

    def doubt(subject: str, remedy: str, spreads: dict[str, float]) -> Doubt:
        return Doubt(f"{subject} of {platform.name}", subject, remedy, spreads)

    def drift(subject: str, spreads: dict[str, float]) -> Doubt:
        """Other work on a host slows a run by more than its absence speeds one up."""
        return doubt(subject, "", spreads)._replace(skew=assumed.drift_skew)

    cpu = [f"cpu {basis}" for basis in _TIMED]
    gpu = [f"gpu {basis}" for basis in _TIMED if basis != "speed-up"]
    if any(kernel.recording for kernel in scenario.graph.steps.kernels):
        gpu.append("gpu given")
    yield doubt("the drift of the GPU's speed", "", dict.fromkeys(gpu, assumed.gpu_drift))
    yield drift("the drift of the CPUs' speed", dict.fromkeys(cpu, assumed.cpu_drift))
    for basis, subject in _GUESSES.items():
        spread = getattr(assumed, f"{basis}_spread")
        yield doubt(subject, CALIBRATE, {f"cpu {basis}": spread, f"gpu {basis}": spread})
    yield from _carried(timeline)

    # A profile brings its own host, and no runtime.
    preset = "ideal" if timeline.streams else scenario.runtime.preset or platform.runtime.preset
    is_timed = platform.is_calibrated and not timeline.streams
    if is_timed or preset not in ("", "ideal"):
        yield doubt("the runtime's overheads", "", {"overhead": assumed.overhead_spread})
        if is_kind or not is_timed or preset != platform.runtime.preset:
            yield doubt("how hosts differ", CALIBRATE, {"overhead": assumed.host_spread})
        else:
            seen = platform.unsteadiness
            slower = assumed.overhead_drift if seen is None else assumed.drift_factor * seen
            spreads = dict.fromkeys(["overhead", *cpu], slower)
            spreads["link"] = assumed.link_unsteadiness * slower
            yield drift("the drift of the host's speed", spreads)
    if is_kind:
        # A host that is shared with others is slow at all of these together.
        yield doubt("how hosts differ", CALIBRATE, dict.fromkeys(cpu, assumed.cpu_spread))
        if not scenario.replay:
            yield doubt("how GPUs differ", CALIBRATE, dict.fromkeys(gpu, assumed.gpu_spread))

    sources = [link.source.casefold() for link in platform.links]
    if is_kind or any(sources):
        copying = {"link": assumed.link_drift, "pageable": assumed.staging_drift}
        yield doubt("the drift of copies' speed", "", copying)
        faults = assumed.host_drift if scenario.replay else assumed.fault_spread  # as recorded
        yield doubt("the cost of a page fault", "", {"faults": faults})
        if is_kind or not all("measured" in each for each in sources if each):
            yield doubt("how links differ", CALIBRATE, {"link": assumed.link_spread})
        if is_kind:
            yield doubt("how hosts differ", CALIBRATE, {"pageable": assumed.staging_spread})

    nccl = "hetsim import nccl-tests"
    if platform.network and (is_kind or platform.network.source):
        yield doubt("how networks differ", nccl, {"network": assumed.link_spread})
    if figures := platform.collectives:
        basis = figures.network_basis if timeline.rank_count > 1 else figures.basis
        is_fitted = basis == "measured"
        spread = assumed.collective_drift if is_fitted else assumed.collective_spread
        yield doubt(
            "the speed of collectives", "" if is_fitted else nccl, {"communication": spread}
        )


def _carried(timeline: Timeline) -> Iterator[Doubt]:
    """All carried times err together, each within its own range."""
    if not any("carried" in each.basis for each in timeline.classes):
        return
    tasks = timeline.tasks
    is_carried = np.array([each.basis for each in timeline.classes]) == "carried"
    classes, nodes = timeline.steps.task_class[tasks], task_nodes(timeline, tasks)
    seconds = kernel_seconds(timeline, tasks) * is_carried[classes, nodes]
    if seconds.any():
        ends = np.array([each.carried_range for each in timeline.classes])[classes]
        low, high = (math.log(end) for end in seconds @ ends / seconds.sum())
        kind = timeline.nodes[nodes[seconds.argmax()]].kind
        subject = f"carrying times to {kind}"
        remedy = "hetsim record" if timeline.streams else CALIBRATE
        yield Doubt(subject, subject, remedy, {"gpu carried": high / END_OF_RANGE}, -low / high)
