"""Finds an MPI run's messages in its `tasks.rec`, which does not list them.

StarPU acquires a handle in order to send or to receive it, and releases it as the message ends.
Neither job names the handle, but the kernels before and after them do.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hetsim.core.program import READ, WRITE
from hetsim.formats.starpu.jobs import Job, Message
from hetsim.formats.starpu.registrations import Registry
from hetsim.formats.starpu.uses import Handle, Uses, awaited

# A receive is matched among this many sends on either side of it in time, so that a trace with
# many acquisitions that are no messages does not take quadratic time.
_NEAREST_SENDS = 64


@dataclass(frozen=True)
class _Send:
    release: Job
    address: int | None  # unknown if no task had written the value
    ready: float


def inferred_messages(
    jobs: Sequence[Job], uses: Mapping[Handle, Uses], registry: Registry, known: Sequence[Message]
) -> list[Message]:
    """The messages other than those that are known already."""
    # A hint acquires its data too, in the two jobs after its own.
    of_hints = {(job.rank, job.number + 2) for job in jobs if job.is_hint}
    releases = [
        job
        for job in jobs
        if job.ends_callback and job.submitted and (job.rank, job.number) not in of_hints
    ]
    targets = {message.target for message in known}
    # Beside a list of messages, only those that StarPU traced under a temporary handle are missing.
    lost = {message.target[0] for message in known if message.target not in uses}
    arrivals = {(message.target[0], message.arrived) for message in known if message.target in uses}
    unexplained = [
        job
        for job in releases
        if (job.rank in lost or not known) and (job.rank, job.ended) not in arrivals
    ]
    matcher = _Matcher(releases, uses, registry)
    found = [
        message
        for handle, endings in _possible_receives(jobs, unexplained, uses, registry)
        if (message := matcher.match(handle, endings))
    ]
    return [*found, *_unrecorded(uses, registry, targets | {each.target for each in found})]


def _possible_receives(
    jobs: Sequence[Job], releases: Sequence[Job], uses: Mapping[Handle, Uses], registry: Registry
) -> list[tuple[Handle, list[Job]]]:
    """Each time that a handle may have been received, with the releases that could be the end.

    All the kernels that wait for such a release read the handle, and none has it from a kernel.
    """
    by_line = {job.line: job for job in releases}
    candidates: dict[int, list[Handle]] = {}
    for job in (job for job in jobs if job.execution):
        before = awaited(job)
        lines = {other.line for other in before}
        own = [other for other in before if other.line in by_line]
        handles = [(job.rank, address) for address in job.accessed(READ)] if own else []
        writers = [uses[handle].writers_around(job.run.start)[0] for handle in handles]
        handles = [h for h, w in zip(handles, writers, strict=True) if not (w and w.line in lines)]
        for release in own:
            earlier = candidates.get(release.line, handles)
            candidates[release.line] = [handle for handle in earlier if handle in handles]
    endings: dict[tuple[Handle, int], list[Job]] = defaultdict(list)
    for line, handles in candidates.items():
        release = by_line[line]
        for handle in handles:
            position = uses[handle].count_before(release.ended)
            if position < len(uses[handle].all):
                reader = uses[handle].all[position]
                if _may_receive(release, handle, reader, position == 0, registry):
                    endings[handle, position].append(release)
    ordered = sorted(endings.items(), key=lambda pair: min(job.ended for job in pair[1]))
    return [(handle, possible) for (handle, _), possible in ordered]


def _may_receive(
    release: Job, handle: Handle, reader: Job, is_first: bool, registry: Registry
) -> bool:
    """A task that overwrites a value also waits for its sends, which must not pass for receives."""
    address, earlier = handle[1], awaited(release)
    kernels = [job for job in earlier if job.execution]
    if any(address not in job.handles for job in kernels):
        return False
    if address in reader.accessed(WRITE):
        is_sent = any(address in job.accessed(WRITE) for job in kernels)
        return not is_sent and bool(earlier or registry.is_foreign(handle))
    return bool(earlier) or (is_first and registry.is_foreign(handle) is not False)


class _Matcher:
    """Pairs each receive with the send that ended nearest to it in time."""

    def __init__(
        self, releases: Sequence[Job], uses: Mapping[Handle, Uses], registry: Registry
    ) -> None:
        self._uses = uses
        self._registry = registry
        self._matched: set[int] = set()  # the lines of the releases that have been explained
        self._latest: dict[Handle, Message] = {}
        self._sends: dict[tuple[str, int | None], list[_Send]] = defaultdict(list)
        for release in sorted(releases, key=lambda job: job.ended):
            earlier = awaited(release)
            if not earlier:
                self._sends["initial", None].append(_Send(release, None, 0.0))
            written = [set(job.accessed(WRITE)) for job in earlier if job.execution]
            for address in sorted(set.intersection(*written) if written else ()):
                send = _Send(release, address, max(job.ended for job in earlier))
                self._sends["size", uses[release.rank, address].size].append(send)
                self._sends["tag", registry.tag((release.rank, address))].append(send)

    def match(self, target: Handle, endings: Sequence[Job]) -> Message | None:
        endings = [job for job in endings if job.line not in self._matched]
        pairs = [(send, job) for job in endings for send in self._possible(target, job.ended)]
        original = self._registry.original(target)
        if pairs:
            # The first receive of a handle looks just like the send of an initial value.
            send, ending = min(
                pairs, key=lambda p: (p[0].address is None, abs(p[0].release.ended - p[1].ended))
            )
            self._matched |= {ending.line, send.release.line}
            message = Message(send.release.rank, send.address, target, send.ready, ending.ended)
        elif endings and original and target not in self._latest:
            message = Message(*original, target, 0.0, min(job.ended for job in endings))
        else:
            return None
        self._latest[target] = message
        return message

    def _possible(self, target: Handle, arrived: float) -> Iterator[_Send]:
        tag, previous = self._registry.tag(target), self._latest.get(target)
        keys: list[tuple[str, int | None]]
        keys = [("tag", tag)] if tag is not None else [("size", self._uses[target].size)]
        keys += [("initial", None)] if tag is None and previous is None else []
        for sends in (self._sends[key] for key in keys):
            middle = bisect_left(sends, arrived, key=lambda send: send.release.ended)
            for send in sends[max(middle - _NEAREST_SENDS, 0) : middle + _NEAREST_SENDS]:
                is_newer = previous is None or send.ready > previous.sent
                is_free = send.release.rank != target[0] and send.release.line not in self._matched
                if is_free and is_newer and send.ready <= arrived:
                    yield send


def _unrecorded(
    uses: Mapping[Handle, Uses], registry: Registry, received: set[Handle]
) -> Iterator[Message]:
    """Another rank's datum must have come from there, even if the trace shows no receive."""
    for handle, use in uses.items():
        original = registry.original(handle)
        if original and handle not in received and not use.writers:
            latest = None
            for job in use.all:
                start = job.run.start
                writer = uses[original].writers_around(start)[0] if original in uses else None
                if job is use.all[0] or writer is not latest:
                    yield Message(*original, handle, writer.ended if writer else 0.0, start)
                latest = writer
