"""A scenario's task graph, from the profile that it replays."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hetsim.core.errors import InputError, Place
from hetsim.core.gpu_figures import Recording
from hetsim.core.graph import TaskGraph
from hetsim.core.platform import Platform
from hetsim.core.profile import HOST, Kind, Profile, Table
from hetsim.core.program import Action, Kernel
from hetsim.core.replay import RecordedProgram, Replay
from hetsim.core.scenario import Scenario
from hetsim.planning.profiles.copies import on_platform
from hetsim.planning.profiles.kernel_names import short_names
from hetsim.planning.profiles.rewrites import rewritten, with_finite_queue
from hetsim.planning.profiles.streams import Ints

_ACTIONS = {Kind.KERNEL: Action.TASK, Kind.MEMSET: Action.MEMSET, Kind.COPY: Action.COPY}


def replaying(scenario: Scenario, replay: Replay) -> Scenario:
    """The scenario with this replay, and the graph that it gives on the scenario's platform."""
    platform = scenario.platform.using(scenario.use)
    needed = len(replay.profile.gpus)
    if len(platform.gpus) < needed:
        raise InputError(
            f"the profile uses {needed} GPU{'s' * (needed > 1)}, and platform '{platform.name}' "
            f"has {len(platform.gpus)} in use",
            scenario.place_of("use" if scenario.use.gpus is not None else "platform"),
            "Choose a platform with enough, or remove `platform` to use the profile's own.",
        )
    program = with_finite_queue(rewritten(on_platform(replay, platform), replay.rewrite))
    graph = graph_of(replay.profile, program, platform)
    return replace(scenario, replay=replace(replay, replayed=program), graph=graph)


def codelets_of(profile: Profile) -> dict[str, str]:
    """The short name of each kernel, by its full one."""
    kernels = profile.activities["name"][profile.activities["kind"] == Kind.KERNEL]
    names, first = np.unique(kernels, return_index=True)
    return short_names(profile.names[name] for name in names[np.argsort(first)])
