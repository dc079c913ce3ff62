"""Finds, for many jobs at once, which of some other jobs each one descends from."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)

# Each pass over the jobs follows this many candidates, as the bits of one integer for each job.
# Following them all at once would take memory for every pair of jobs.
_CANDIDATES_PER_PASS = 8192


def latest_ancestors(
    order: Sequence[int],
    parents: Sequence[Iterable[int]],
    questions: Sequence[tuple[int, Key]],
    candidates: Mapping[Key, Iterable[int]],
) -> list[int | None]:
    """For each job and key, the last of the key's candidates that is an ancestor of the job.

    `order` lists the jobs with every parent before its children, and decides which is last.
    """
    position = {job: at for at, job in enumerate(order)}
    unanswered: dict[Key, list[int]] = {}
    for number, (_, key) in enumerate(questions):
        unanswered.setdefault(key, []).append(number)
    keys_of: dict[int, list[Key]] = {}
    for key in unanswered:
        for job in candidates[key]:
            keys_of.setdefault(job, []).append(key)
    ordered = sorted(keys_of, key=position.__getitem__)
    answers: list[int | None] = [None] * len(questions)
    for start in reversed(range(0, len(ordered), _CANDIDATES_PER_PASS)):
        batch = ordered[start : start + _CANDIDATES_PER_PASS]
        bits = {job: 1 << number for number, job in enumerate(batch)}
        masks: dict[Key, int] = {}
        for job, bit in bits.items():
            for key in keys_of[job]:
                masks[key] = masks.get(key, 0) | bit
        asking = [position[questions[number][0]] for key in masks for number in unanswered[key]]
        between = order[position[batch[0]] : max(asking, default=0) + 1]
        ancestors = _ancestors(between, parents, bits)
        for key, mask in masks.items():
            for number in unanswered[key]:
                if found := ancestors.get(questions[number][0], 0) & mask:
                    answers[number] = batch[found.bit_length() - 1]
            unanswered[key] = [number for number in unanswered[key] if answers[number] is None]
    return answers


def _ancestors(
    jobs: Iterable[int], parents: Sequence[Iterable[int]], bits: Mapping[int, int]
) -> dict[int, int]:
    """The union of the bits of each job's ancestors. Jobs without any are left out."""
    found: dict[int, int] = {}
    for job in jobs:
        union = 0
        for parent in parents[job]:
            for part in (found.get(parent), bits.get(parent)):
                if part:
                    # Along a chain, the jobs then share one integer.
                    union = union | part if union else part
        if union:
            found[job] = union
    return found
