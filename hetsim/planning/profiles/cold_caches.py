"""Staging a large copy empties the host's caches, which slows the next steps of its thread."""

import numpy as np
from numpy.typing import NDArray

from hetsim.core.profile import Kind
from hetsim.core.replay import RecordedProgram
from hetsim.planning.profiles.editing import latest_where

_CACHE_SIZE = 2**23  # bytes
# After such a copy, launches and the code between them took four to six times as long as usual.
_WARM_SHARE = 0.25
_WARM_LAUNCH = 6e-6  # seconds


def warm_launch(program: RecordedProgram) -> float:
    """The cost of a launch with warm caches, which a profile of such copies may never show."""
    return min(program.launch_cost, _WARM_LAUNCH)


def warm_after(program: RecordedProgram, copies: NDArray[np.bool_]) -> None:
    """Shortens, in place, what follows these pageable copies, which are no longer staged."""
    steps = program.steps
    staged = latest_where(copies & (steps["size"] >= _CACHE_SIZE), steps["thread"])
    issued = np.cumsum(steps["kind"] <= Kind.COPY)
    cold = (staged >= 0) & (issued - issued[staged] <= 1)
    dispatch = np.maximum(steps["host_time"] - steps["own_work"], 0)
    steps["host_time"][cold] -= (1 - _WARM_SHARE) * dispatch[cold]
    launch_time = np.minimum(_WARM_SHARE * steps["launch_time"], steps["host_time"])
    steps["launch_time"][cold] = launch_time[cold]
    waits = cold & program.of_kind(Kind.SYNCHRONISATION)
    steps["delay"][waits] = np.minimum(steps["delay"][waits], warm_launch(program))
