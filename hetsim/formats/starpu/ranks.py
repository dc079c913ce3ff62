"""Merges the programs of an MPI run's ranks into one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from heapq import heappop, heappush

from hetsim.formats.starpu.jobs import Job
from hetsim.formats.starpu.pauses import Pause

Entry = Job | Pause
# An order between two entries is necessary, or keeps a message's value, or is only the program's.
_NECESSARY, _FAITHFUL, _USUAL = range(3)


def merged(programs: Sequence[Sequence[Entry]]) -> list[Entry]:
    """One order for all ranks, in which a value is written, then read elsewhere, then overwritten.

    A program that inserts its tasks on all ranks has such an order. One that sends its own
    messages may not, and then the least important constraints give way.
    """
    programs = _with_barriers(programs)
    entries = list({id(entry): entry for program in programs for entry in program}.values())
    position = {id(entry): at for at, entry in enumerate(entries)}
    later: list[list[tuple[int, int]]] = [[] for _ in entries]
    # For each level, how many of an entry's constraints up to that level are still unmet.
    unmet = [[0] * len(entries) for _ in range(_USUAL + 1)]
    for before, after, importance in (each for program in programs for each in _orders(program)):
        if id(before) in position and id(after) in position:
            later[position[id(before)]].append((position[id(after)], importance))
            for counts in unmet[importance:]:
                counts[position[id(after)]] += 1
    times = [_time(entry) for entry in entries]
    free = [sorted((times[at], at) for at, n in enumerate(counts) if not n) for counts in unmet]
    placed: dict[int, Entry] = {}
    while len(placed) < len(entries):
        # Clocks that disagree can make even the necessary orders a cycle.
        heap = next((heap for heap in reversed(free) if heap), None)
        at = heappop(heap)[1] if heap else next(n for n in range(len(entries)) if n not in placed)
        if at not in placed:
            placed[at] = entries[at]
            for other, importance in later[at]:
                for counts, heap in zip(unmet[importance:], free[importance:], strict=True):
                    counts[other] -= 1
                    if not counts[other]:
                        heappush(heap, (times[other], other))
    return list(placed.values())


def _time(entry: Entry) -> float:
    return entry.start if isinstance(entry, Pause) else entry.submitted or 0.0


def _orders(program: Sequence[Entry]) -> Iterator[tuple[Entry | None, Entry | None, int]]:
    pause: Pause | None = None
    since_pause: list[Entry] = []
    for entry in program:
        yield pause, entry, _NECESSARY
        yield since_pause[-1] if since_pause else None, entry, _USUAL
        if isinstance(entry, Pause):
            yield entry.awaited, entry, _NECESSARY
            yield from ((earlier, entry, _FAITHFUL) for earlier in since_pause)
            pause, since_pause = entry, []
            continue
        since_pause.append(entry)
        yield from ((earlier, entry, _NECESSARY) for earlier in entry.after)
        for message in entry.received.values():
            yield message.writer, entry, _NECESSARY
            yield entry, message.overwriter, _FAITHFUL


def _with_barriers(programs: Sequence[Sequence[Entry]]) -> list[list[Entry]]:
    """A barrier is where all ranks stand with no task left, and then go on together.

    Otherwise a rank's wait for the slowest one would count as its own work.
    """
    drained = [e for p in programs for e in p if isinstance(e, Pause) and e.waits_for_all]
    standing: dict[int, Pause] = {}
    barriers: dict[int, list[Entry]] = {}
    for pause in sorted(drained, key=lambda pause: pause.end - pause.host_time):
        standing[pause.rank] = pause
        now = pause.end - pause.host_time
        if len(standing) < len(programs) or any(other.end < now for other in standing.values()):
            continue
        ends = [other.end for other in standing.values()]
        first_idle = min(other.end - other.host_time for other in standing.values())
        if max(ends) - min(ends) < now - first_idle:
            barrier = Pause(0, now, now, waits_for_all=True, rank=-1)
            for other in standing.values():
                rest = replace(other, start=now, awaited=None, waits_for_all=False)
                barriers[id(other)] = [barrier, replace(rest, host_time=other.end - now)]
            standing = {}
    return [[e for entry in p for e in barriers.get(id(entry), [entry])] for p in programs]
