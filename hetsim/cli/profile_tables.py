"""A profile's own tables in the terminal."""

from collections.abc import Iterator, Sequence

from hetsim.analysis.profile_facts import ProfileFacts
from hetsim.core.units import format_time, format_volume

_MOST_ROWS = 5


def profile_tables(
    facts: ProfileFacts, *, whole: bool, kernels: bool
) -> Iterator[tuple[list[str], list[list[str]]]]:
    """Each table's header and rows. Unless `whole`, only the costliest rows of each are given,
    and those of the kernels only if `kernels`.
    """
    launches = [
        [k.name, f"{k.count:,}", format_time(k.seconds), f"{k.share:.0%}"] for k in facts.kernels
    ]
    copies = [
        [c.name, f"{c.count:,}", format_volume(c.size), format_time(c.seconds)]
        for c in facts.copies
    ]
    ranges = [
        [r.name, f"{r.count:,}", format_time(r.host_seconds), format_time(r.gpu_seconds)]
        for r in facts.ranges
    ]
    idle = [[cause, format_time(time)] for cause, time in facts.idle.items() if time > 1e-9]
    tables: Sequence[tuple[list[str], list[list[str]]]] = (
        (["kernel", "launches", "time", "fills the GPU"], launches if whole or kernels else []),
        (["copies", "count", "bytes", "time"], copies),
        (
            ["range", "count", "on the host", "on the GPU"],
            ranges if whole or len(ranges) > 1 else [],
        ),
        (["the GPU was idle for", "time"], idle if whole else []),
    )
    for header, rows in tables:
        if rows:
            left = 0 if whole else max(len(rows) - _MOST_ROWS, 0)
            yield header, rows[: len(rows) - left] + [[f"and {left:,} more"]] * (left > 0)
