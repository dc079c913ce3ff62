"""Reading a user's file, gzipped or not, within the stated limits."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Final

from hetsim.core.errors import InputError, Place

MAX_FILE_SIZE: Final = 512 * 2**20  # after decompression
MAX_NESTING: Final = 64
MAX_ALIAS_VALUES: Final = 5_000_000  # A YAML file's aliases may expand to this many values.

_SNIFFED = 8192
_CONTROL = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f]")
# The filetype package knows none of these.
_SCIENTIFIC_KINDS = {
    b"\x93NUMPY": "NumPy",
    b"\x89HDF": "HDF5",
    b"PAR1": "Parquet",
    b"\x80\x04": "Python pickle",
    b"\x80\x05": "Python pickle",
}


def is_file(path: str | Path) -> bool:
    """A pipe counts as a file. Path.is_file would also raise on a name that is too long."""
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112


@contextmanager
def opened(path: str | Path) -> Iterator[BufferedIOBase]:
    """Yields the decompressed content as a stream. A failure to read it is an InputError."""
    try:
        with Path(path).open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        problem = f"the gzip data is damaged or cut short ({error})"
        raise InputError(problem, Place(str(path)), "Copy or compress the file again.") from None
    except (OSError, ValueError) as error:
        problem = f"cannot read this file: {getattr(error, 'strerror', None) or error}"
        raise InputError(problem, Place(str(path)), "Check the path.") from None


def read_bytes(path: str | Path, most: int | None = None) -> bytes:
    """The decompressed content, or only its first `most` bytes."""
    with opened(path) as stream:
        if most is not None:
            return stream.read(most)
        pieces: list[bytes] = []
        while piece := stream.read(2**20):
            pieces.append(piece)
            if len(pieces) * 2**20 > MAX_FILE_SIZE:
                raise InputError(
                    "the file's size, decompressed, is past the limit of "
                    f"{MAX_FILE_SIZE >> 20} MiB",
                    Place(str(path)),
                    "Split the workload, or write its repeated parts as loops.",
                )
        return b"".join(pieces)


def read_text(path: str | Path) -> str:
    """The decompressed text, with Unix line ends."""
    content = read_bytes(path)
    refuse_binary(content, path)
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        place = Place(str(path), content.count(b"\n", 0, error.start) + 1)
        problem = f"the byte 0x{error.object[error.start]:02x} is not {error.encoding.upper()} text"
        raise InputError(problem, place, "Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def refuse_binary(content: bytes, path: str | Path) -> None:
    """Names the kind of a file that is not text, given at least its first few kilobytes."""
    start = content[:_SNIFFED]
    text = start.decode(json.detect_encoding(start), errors="replace")
    controls = len(_CONTROL.findall(text))
    if not controls and "\ufffd" not in text:
        return
    import filetype  # type: ignore[import-untyped]

    known = [name for magic, name in _SCIENTIFIC_KINDS.items() if start.startswith(magic)]
    kind = known[0] if known else (filetype.guess_extension(start) or "").upper()
    # A few letters of text can pass for a kind's mark, and a stray byte makes no file binary.
    if controls > 0.02 * len(text) or (kind and (controls or kind == "PDF")):
        is_archive = kind in ("BZ2", "XZ", "ZST", "LZ4", "7Z", "RAR", "TAR", "ZIP", "GZ")
        fix = "Unpack it first; only gzip is read as it is." if is_archive else "Check the path."
        if not kind and Path(path).name.startswith("prof_file_"):
            kind, fix = "a raw FxT trace", "Run `starpu_fxt_tool` on it, and give the tasks.rec."
        raise InputError(
            f"this is a binary file{f' ({kind})' if kind else ''}, where a text file is expected",
            Place(str(path)),
            fix,
        )


def too_deep(place: Place) -> InputError:
    return InputError(
        f"the nesting is past the limit of {MAX_NESTING} levels", place, "Flatten the file."
    )
