"""Data that goes down to the host and comes up again. A profile shows only sizes to go by."""

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

_SCALAR = 256  # bytes; smaller copies are results and flags, whose sizes match by chance


def round_trips(
    uploads: Mask, downloads: Mask, size: NDArray[np.integer], gpu: NDArray[np.integer]
) -> Mask:
    """Pairs each upload with the latest unpaired download of its size, and marks them both."""
    paired = np.zeros(len(size), bool)
    waiting: dict[tuple[int, int], list[int]] = {}
    rows = np.flatnonzero((uploads | downloads) & (size >= _SCALAR))
    for row, key in zip(rows.tolist(), zip(gpu[rows].tolist(), size[rows].tolist())):  # noqa: B905
        if downloads[row]:
            waiting.setdefault(key, []).append(row)
        elif waiting.get(key):
            paired[row] = paired[waiting[key].pop()] = True
    return paired
