"""Columns of integers and text, packed small. `static/unpack.js` reads them."""

import base64
import json
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from hetsim.core.timeline import Ints


def pack(columns: Mapping[str, Ints], texts: Mapping[str, Sequence[str]] | None = None) -> str:
    """Base64 of a deflated stream: a line of JSON, then each column's bytes, plane by plane.

    A column is stored as differences where those are smaller. Deflate does far better on planes
    (all lowest bytes, then all second bytes) than on whole numbers.
    """
    layout, planes = [], []
    for name, column in columns.items():
        whole: Ints = column.astype(np.int64)
        values = _zigzag(whole)
        differences = _zigzag(np.diff(whole, prepend=0))
        as_differences = _bits(differences) < _bits(values)
        chosen = differences if as_differences else values
        width = (int(chosen.max(initial=0)).bit_length() + 7) // 8
        layout.append([name, len(column), width, as_differences])
        planes.append(chosen.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes())
    header = json.dumps({"columns": layout, "texts": texts or {}}, separators=(",", ":"))
    stream = b"".join([header.encode(), b"\n", *planes])
    return base64.b64encode(zlib.compress(stream, 4)).decode()


def _zigzag(values: Ints) -> Ints:
    """0, -1, 1, -2 become 0, 1, 2, 3, so that small numbers of either sign take few bytes."""
    return (values << 1) ^ (values >> 63)


def _bits(values: Ints) -> float:
    return float(np.log2(values + 1.0).sum())
