"""Columns of integers and text, packed small. `static/unpack.js` reads them."""

import base64
import json
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from hetsim.core.timeline import Ints

_LONGEST_LAG = 6
_SAMPLE = 5000  # entries of a column, by which its lag is chosen


def pack(columns: Mapping[str, Ints], texts: Mapping[str, Sequence[str]] | None = None) -> str:
    """Base64 of a deflated stream: a line of JSON, then each column's bytes, plane by plane.

    Deflate does far better on planes (all lowest bytes, then all second bytes) than on whole
    numbers, and on small numbers than on large ones.
    """
    layout, planes = [], []
    for name, column in columns.items():
        values: Ints = column.astype(np.int64)
        if lag := _best_lag(values):
            values[lag:] = values[lag:] - values[:-lag]
        values = _zigzag(values)
        width = (int(values.max(initial=0)).bit_length() + 7) // 8
        layout.append([name, len(column), width, lag])
        planes.append(values.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes())
    header = json.dumps({"columns": layout, "texts": texts or {}}, separators=(",", ":"))
    stream = b"".join([header.encode(), b"\n", *planes])
    return base64.b64encode(zlib.compress(stream, 6)).decode()


def _zigzag(values: Ints) -> Ints:
    """0, -1, 1, -2 become 0, 1, 2, 3, so that small numbers of either sign take few bytes."""
    return (values << 1) ^ (values >> 63)


def _best_lag(values: Ints) -> int:
    """How far back the entry lies that is best subtracted from each; 0 to subtract nothing.

    Tasks with three operands each, for instance, repeat a pattern every third entry.
    """
    sample = np.arange(_LONGEST_LAG, len(values), len(values) // _SAMPLE | 1)
    own = values[sample]
    candidates = [own, *(own - values[sample - lag] for lag in range(1, _LONGEST_LAG + 1))]
    return int(np.argmin([np.log2(_zigzag(each) + 1.0).sum() for each in candidates]))
