"""Checks that what was read from a trace accounts for the time that the run took."""

from collections.abc import Iterator

from hetsim.core.program import COMMUTE, Directive
from hetsim.core.units import format_time
from hetsim.formats.starpu.recording import Recording

_FAR = 0.2  # A replay is far from the recording if it is off by this share.
# A trace holds neither copies nor overheads. So a task may keep as much of its recorded delay as
# these two could explain: a slow runtime's time for a task, and its operands over a slow link.
_LONGEST_OVERHEAD = 200e-6
_SLOWEST_LINK = 0.5e9


def check_replay(recording: Recording) -> Iterator[str]:
    """Replays each task on its recorded worker, in its turn, and says if that is far off."""
    steps, waits_for = list(recording.graph.steps), recording.predecessors
    ready, origin = recording.ready_times(), recording.origin
    # A step is submitted at an offset from the end of the last step that blocked its thread.
    submitted: list[tuple[int, float]] = []
    threads: dict[tuple[int, int], tuple[int, float]] = {}
    last_wait = -1, 0.0
    for index, step in enumerate(steps):
        thread = step.rank, step.thread
        blocker, offset = max(threads.get(thread, last_wait), last_wait)
        submitted.append((blocker, offset + step.host_time))
        is_blocking = isinstance(step, Directive) and step.asynchronous is False
        threads[thread] = (index, 0.0) if is_blocking else submitted[-1]
        last_wait = (index, 0.0) if index in recording.waits else last_wait
    runs = {index: (job, run) for index, job, run in recording.runs()}
    ends = [0.0] * len(steps)
    # For each worker, and each datum that tasks commute on: when it is free, and when it was.
    free: dict[tuple[str, int, int], tuple[float, float]] = {}
    last_end, longest = 0.0, (0.0, "")
    for index in sorted(
        range(len(steps)), key=lambda n: runs[n][1].start if n in runs else ready[n]
    ):
        blocker, offset = submitted[index]
        time = max(
            [
                offset + (ends[blocker] if blocker >= 0 else 0.0),
                *(ends[n] for n in waits_for[index]),
            ]
        )
        if index in runs:
            job, run = runs[index]
            operands = zip(job.handles, run.modes, strict=True)
            held = [("datum", job.rank, address) for address, mode in operands if mode == COMMUTE]
            held.append(("worker", job.rank, run.worker))
            replayed, recorded = map(
                max, zip(*(free.get(key, (0.0, 0.0)) for key in held), strict=True)
            )
            delay = max(run.start - max(ready[index], recorded), 0.0)
            copies = sum(run.sizes) / _SLOWEST_LINK if recording.gpu_nodes else 0.0
            arrived = max((message.arrived for message in job.received.values()), default=0.0)
            messages = max(arrived - max(ready[index], recorded), 0.0)
            explained = min(delay, _LONGEST_OVERHEAD + copies + messages)
            longest = max(longest, (delay - explained, f"job {job.id} ({run.model})"))
            time = max(time, replayed) + explained + run.end - run.start
            free |= dict.fromkeys(held, (time, run.end))
        elif index in recording.waits:
            time = max(time, last_end)
        else:
            time += steps[index].delay
        ends[index], last_end = time, max(last_end, time)
    recorded = max(run.end for _, run in runs.values()) - origin
    if abs(last_end - recorded) > max(_FAR * recorded, _LONGEST_OVERHEAD):
        cause = "The replay has dependencies that the run did not obey."
        if last_end < recorded:
            cause = (
                f"Tasks waited for something that the trace does not record; {longest[1]} did so "
                f"for {format_time(longest[0])}. That may be a tag, a regenerated task, a message, "
                "a paused runtime, or copies under a memory limit."
            )
        yield (
            f"a replay on the recorded workers takes {format_time(last_end)}, far from the "
            f"recorded {format_time(recorded)}, so predictions may be as far off. {cause}"
        )
