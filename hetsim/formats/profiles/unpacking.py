"""Opening a profile, gzipped or not, without holding it in memory."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from hetsim.core.errors import InputError, Place

RECORD_LESS = "Record fewer steps: a few iterations of the main loop are enough."
_BEST_GZIP_RATIO = 1032


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def unpacked(path: Path, limit: int) -> Iterator[BufferedReader | gzip.GzipFile]:
    """The decompressed content. One that is past `limit` bytes is refused before it is parsed."""
    place = Place(str(path))
    try:
        if _is_larger(path, limit):
            problem = f"this profile is past the limit of {limit / 1e9:g} GB, decompressed"
            raise InputError(problem, place, RECORD_LESS)
        with gzip.GzipFile(path) if is_gzipped(path) else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        problem = f"the gzip data is damaged or truncated ({error})"
        raise InputError(problem, place, "Copy or compress the file again.") from None
    except OSError as error:
        raise InputError(f"cannot read this file: {error.strerror}", place) from None


def _is_larger(path: Path, limit: int) -> bool:
    size = path.stat().st_size
    if size > limit or not is_gzipped(path) or size * _BEST_GZIP_RATIO <= limit:
        return size > limit
    # A gzip file states its size only modulo 4 GiB, so the content has to be counted.
    with gzip.GzipFile(path) as file:
        counted = 0
        while counted <= limit and (piece := file.read(2**22)):
            counted += len(piece)
        return counted > limit
