"""One recording, from the first step to its file."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, ClassVar

from hetsim.core.errors import InputError
from hetsim.core.privacy import shareable
from hetsim.core.units import counted
from hetsim.recording import trace_file
from hetsim.recording.phases import Phases, fewest_steps

if TYPE_CHECKING:
    from hetsim.recording.probe import TorchProbe

PROFILED_STEPS = 3


def require_torch() -> None:
    if not find_spec("torch"):
        raise InputError(
            "recording needs PyTorch, which this Python does not have",
            fix="Install hetsim in the environment that runs your script.",
        )


def rank() -> int | None:
    """This process's rank, if a launcher such as torchrun has started several."""
    is_one_of_several = "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    return int(os.environ["RANK"]) if is_one_of_several else None


class Recorder:
    """Call `step()` at the end of each step. `done` is true once `path` has been written."""

    of_command: ClassVar["Recorder | None"] = None

    def __init__(self, steps: int, within: int | None, script: str) -> None:
        if steps < 1:
            raise InputError(f"cannot profile {steps} steps", fix="Give 1 or more.")
        if within is not None and within < fewest_steps(steps):
            raise InputError(
                f"a recording does not fit within {within} steps",
                fix=f"It needs {fewest_steps(steps)} to profile {steps}.",
            )
        self.done = False
        self.path = Path()
        self.ends_with = ""  # what marks the end of a step
        self.phases: Phases | None = None
        self._steps, self._within, self._script = steps, within or 0, script
        self._probe: TorchProbe | None = None

    def write_to(self, path: str | Path) -> None:
        """Several ranks write into one folder, which has the file's name without its suffix."""
        if rank() is not None:
            path = Path(
                str(path).removesuffix(".gz").removesuffix(".json"), f"rank-{rank()}.json.gz"
            )
        trace_file.check_output(Path(path))
        self.path = Path(path).absolute()  # The script may change its folder.

    def take_over(self, path: str | Path | None) -> None:
        """From now on, the program marks its own steps."""
        if path:
            self.write_to(path)
        self.count_by("recorder.step()")

    def count_by(self, ends_with: str) -> None:
        """Steps of another kind are measured afresh."""
        if ends_with != self.ends_with and not self.done:
            self.abandon()
            self.ends_with, self.phases = ends_with, None

    def step(self) -> None:
        from hetsim.recording.probe import TorchProbe

        self._probe = self._probe or TorchProbe()
        if self.done or self._probe.is_capturing():
            return
        self.phases = self.phases or Phases(self._probe, self._steps, self._within)
        self.phases.step()
        if self.phases.done:
            self.finish()

    def abandon(self) -> None:
        if self._probe:
            self._probe.detach_profiler()

    def finish(self) -> None:
        """Writes what has been recorded, or says why that is too little."""
        if self.done:
            return
        phases, probe = self.phases, self._probe
        if not phases or not probe or not phases.profiled:
            self.abandon()
            raise self._too_little()
        with TemporaryDirectory() as folder:
            probe.detach_profiler(Path(folder, "trace.json"))
            trace = trace_file.read_exported(Path(folder, "trace.json"))
        if not trace_file.has_gpu_work(trace):
            raise _no_gpu(probe.uses_gpu())
        has_affinity = hasattr(os, "sched_getaffinity")
        facts = {
            "version": 1,
            "unprofiled_step_s": phases.step_s,
            "loading_s": phases.loading_s,
            "rounds_s": [each.step_s for each in phases.rounds],
            "peak_memory": max(each.peak_memory for each in phases.rounds),
            "steady_memory": phases.rounds[-1].steady_memory,
            "cpus": len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count(),
            "loaders": [loader._asdict() for loader in phases.loaders],
            "script": shareable(self._script),
        }
        trace_file.write_recording(self.path, trace, facts, probe.watcher.lines)
        self.done = True

    def _too_little(self) -> InputError:
        if not self.phases or not self._probe:
            if self.ends_with == "recorder.step()":
                return InputError("no step ended", fix="Call recorder.step() after each one.")
            return InputError(
                "found no steps: no optimiser stepped, and no model ran in a loop without one",
                fix="If the script makes an optimiser but does not train, add --step module. For "
                "any other loop, put it in `with hetsim.record() as recorder:` and call "
                "recorder.step() after each step.",
            )
        steps, fewest = self.phases.steps, fewest_steps(self._steps)
        fix = f"Let it run for more steps: at least {fewest}, and better 100."
        if steps >= fewest:
            option = f"--within {steps}" if self is self.of_command else f"within={steps}"
            fix = f"Let it run for more steps, or give {option} to make do with these."
        if not self._probe.uses_gpu():
            fix += " It has not used a GPU either, which a recording needs."
        ended = counted(steps, "step")
        return InputError(f"the loop ended after {ended}, before one was profiled", fix=fix)


def _no_gpu(has_started_one: bool) -> InputError:
    fix = "Move the model and its data to a GPU, on a machine where torch.cuda.is_available()."
    if has_started_one:
        fix += " If they are there, check that no other profiler, such as nsys, is attached."
    return InputError("the profiled steps ran nothing on a GPU", fix=fix)


@contextmanager
def record(
    path: str | Path | None = None, *, steps: int = PROFILED_STEPS, within: int | None = None
) -> Iterator[Recorder]:
    """Records a PyTorch loop that calls `recorder.step()` after each step; see docs/recording.md.

    `steps` are profiled, and the recording ends `within` so many. Under `hetsim record`, the
    command's options hold instead.
    """
    require_torch()
    recorder = Recorder.of_command
    if recorder is None:
        script = Path(sys.argv[0]).name
        recorder, path = Recorder(steps, within, script), path or "step.json.gz"
    recorder.take_over(path)
    try:
        yield recorder
        recorder.finish()
    finally:
        recorder.abandon()
