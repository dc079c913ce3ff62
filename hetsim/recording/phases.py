"""How many steps go to warming up, to timing and to the profiler."""

import math
from collections.abc import Generator
from statistics import median
from typing import NamedTuple, Protocol

_ROUNDS, _FEWEST_ROUNDS, _MOST_ROUNDS = 5, 3, 15
_SETTLED = 0.1  # The oldest round that counts is this near the median.
_TIMING_S = 20.0
# The GPU runs dry at each end of a round, which matters less in a round of many steps.
_ROUND_S, _LONGEST_ROUND_S = 0.3, 2.0
_ROUND_STEPS, _FEWEST_ROUND_STEPS = 10, 3
# A script of unknown length is taken to have these steps, and more for each batch fetched ahead.
_ASSUMED_STEPS, _STEPS_A_BATCH = 60, 8
_TRUSTED = 0.8  # of a guessed length, since a GradScaler skips some steps


class Round(NamedTuple):
    step_s: float
    peak_memory: int
    steady_memory: int
    loading_s: float = 0.0  # of a step


class Loader(NamedTuple):
    workers: int
    pin_memory: bool
    batch_size: int | None
    prefetch_factor: int | None


class Probe(Protocol):
    """What the phases need of the running program."""

    def loaders(self) -> list[Loader]: ...
    def guess_length(self) -> int: ...
    def agree(self, steps: int) -> int: ...
    def start_round(self) -> None: ...
    def end_round(self, steps: int) -> Round: ...
    def attach_profiler(self) -> None: ...
    def watch_lines(self, *, on: bool) -> None: ...
    def start_profile(self) -> None: ...
    def mark(self) -> None: ...


def fewest_steps(profiled: int) -> int:
    """The first step, a timed one, one to warm the profiler up, and those that it records."""
    return 3 + profiled


class Phases:
    """Is told of the end of each step. `length` is the script's steps, or 0 if not known."""

    def __init__(self, probe: Probe, profiled: int, length: int = 0) -> None:
        self.steps = self.profiled = 0  # that have ended
        self.rounds: list[Round] = []  # the latest, which count
        self.loaders: list[Loader] = []
        self.attached = self.done = False
        self._probe, self._to_profile, self._length = probe, profiled, length
        self._workers = self._queued = 0
        self._plan, self._due = self._run(), 1

    @property
    def step_s(self) -> float:
        return median(each.step_s for each in self.rounds)

    @property
    def loading_s(self) -> float:
        return self.step_s * median(each.loading_s / each.step_s for each in self.rounds)

    def step(self) -> None:
        self.steps += 1
        while self.steps == self._due and not self.done:
            self._due += next(self._plan, 0)

    def _run(self) -> Generator[int, None, None]:
        """Yields the number of steps to let pass."""
        probe = self._probe
        self.loaders = probe.loaders()
        for loader in self.loaders:
            self._workers = max(self._workers, loader.workers)
            self._queued = max(self._queued, loader.workers * (loader.prefetch_factor or 0))
        yield probe.agree(min(1, self._spare() // 3))  # The second step often compiles again.
        # A first estimate, which also uses up the batches that were fetched during start-up.
        size = probe.agree(max(1, min(1 + self._queued, self._spare() // 3)))
        timed: list[Round] = []
        start = self.steps + size
        while size:
            probe.start_round()
            yield size
            timed.append(probe.end_round(size))
            self.rounds = timed[1:][-_ROUNDS:] or timed
            is_enough = self._is_enough(len(timed) - 1, self.steps - start)
            size = probe.agree(0 if is_enough else self._next_size(len(timed) - 1))
        # Attaching takes seconds, in which a loader fills its queue again.
        warming = probe.agree(1 + self._refill())
        self.attached = True
        probe.attach_profiler()
        # Watching slows a step down, so it takes the first, while that queue is full anyway.
        probe.watch_lines(on=True)
        yield 1
        probe.watch_lines(on=False)
        yield warming - 1
        probe.start_profile()
        probe.mark()
        while self.profiled < self._to_profile:
            yield 1
            probe.mark()
            self.profiled += 1
        self.done = True

    def _is_enough(self, rounds: int, steps: int) -> bool:
        if rounds >= _ROUNDS and abs(self.rounds[0].step_s / self.step_s - 1) < _SETTLED:
            return True
        # By the median, so that a late compilation does not use the time up.
        is_late = rounds >= _FEWEST_ROUNDS and steps * self.step_s > _TIMING_S
        return is_late or rounds >= _MOST_ROUNDS

    def _next_size(self, rounds: int) -> int:
        step_s, spare = self.step_s, self._spare()
        wanted = math.ceil(max(_ROUND_S / step_s, min(_ROUND_STEPS, _LONGEST_ROUND_S / step_s)))
        share = max(spare // (1 + max(1, _ROUNDS - rounds)), _FEWEST_ROUND_STEPS)
        size = min(wanted, share)
        if self._workers:  # They deliver in bursts, of one batch each.
            whole = math.ceil(size / self._workers) * self._workers
            size = whole if whole <= spare else size
        if size <= spare:
            return size
        return 0 if rounds else spare

    def _total(self) -> int:
        if self._length:
            return self._length
        guess, fewest = self._probe.guess_length(), fewest_steps(self._to_profile)
        if guess >= fewest:  # A shorter loop may only be the script's own warm-up.
            return max(fewest, int(_TRUSTED * guess))
        return _ASSUMED_STEPS + self._to_profile + _STEPS_A_BATCH * self._queued

    def _refill(self) -> int:
        return min(self._queued, (self._total() - fewest_steps(self._to_profile)) // 5)

    def _spare(self) -> int:
        """The steps that are left, less those that the profiler needs."""
        return max(0, self._total() - self.steps - 1 - self._refill() - self._to_profile)
