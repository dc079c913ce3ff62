"""Reading a Chrome-trace JSON file a piece at a time, since it may hold gigabytes."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Final

import msgspec

from hetsim.core.errors import InputError, Place
from hetsim.formats.profiles import repair
from hetsim.formats.profiles.unpacking import (
    MAX_EVENTS,
    check_events,
    check_size,
    is_gzipped,
    unpacked,
)

MAX_JSON_SIZE: Final = 3 * 10**9
_PIECE = 2**19  # characters read at a time
_PIECES_BEFORE_COUNTING = 256  # A smaller file is far within the limits, and is read only once.
_HEAD = 2**22  # characters, within which the events begin
_SMALLEST_EVENT, _LARGEST_EVENT = 40, 2**23  # characters
_OPENING = re.compile(r'\A\s*\[|"traceEvents"\s*:\s*\[')
_REVERSED_GAP = re.compile(r"\{\s*,\s*\}")
_USUAL_EVENT = 2**14  # characters at the end of a piece, in which its last event is sought
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e7)]


class Arguments(msgspec.Struct, gc=False):
    """Other tools' events use the same keys for other things, so no type is required here."""

    correlation: Any = -1
    device: Any = None
    stream: Any = None
    bytes: Any = None
    size: Any = None
    grid: Any = None
    block: Any = None
    registers: Any = msgspec.field(default=0, name="registers per thread")
    shared_memory: Any = msgspec.field(default=0, name="shared memory")
    source_device: Any = msgspec.field(default=None, name="fromDevice")
    destination_device: Any = msgspec.field(default=None, name="toDevice")
    record: Any = msgspec.field(default=-1, name="wait_on_cuda_event_record_corr_id")
    wait_on_stream: Any = -1
    sync_kind: Any = msgspec.field(default="", name="cuda_sync_kind")
    kind: Any = None  # of a ROCm call that copies
    direction: Any = msgspec.field(default="", name="copy kind")
    source_memory: Any = msgspec.field(default="", name="src kind")
    destination_memory: Any = msgspec.field(default="", name="dst kind")
    sequence: Any = msgspec.field(default=-1, name="Sequence number")
    forward_thread: Any = msgspec.field(default=0, name="Fwd thread id")
    allocated: Any = msgspec.field(default=None, name="Total Allocated")
    device_type: Any = msgspec.field(default=None, name="Device Type")
    collective: Any = msgspec.field(default=None, name="Collective name")
    elements_in: Any = msgspec.field(default=0, name="In msg nelems")
    elements_out: Any = msgspec.field(default=0, name="Out msg nelems")
    dtype: Any = ""
    group_name: Any = msgspec.field(default="", name="Process Group Name")
    group_size: Any = msgspec.field(default=0, name="Group size")
    group_ranks: Any = msgspec.field(default="", name="Process Group Ranks")
    # These four are decoded only where they are needed.
    strides: msgspec.Raw = msgspec.field(default=msgspec.Raw(b""), name="Input Strides")
    values: msgspec.Raw = msgspec.field(default=msgspec.Raw(b""), name="Concrete Inputs")
    dimensions: msgspec.Raw = msgspec.field(default=msgspec.Raw(b""), name="Input Dims")
    types: msgspec.Raw = msgspec.field(default=msgspec.Raw(b""), name="Input type")


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str | None = ""
    name: str | int | None = ""
    pid: int | str | None = 0
    tid: int | str | None = 0
    ts: float | None = None
    dur: float | None = None
    args: Arguments | None = None
    id: Any = None  # of an arrow


class Loader(msgspec.Struct):
    workers: int = 0


class Measurements(msgspec.Struct):
    """What `hetsim record` stores beside the events."""

    unprofiled_step_s: _Seconds = 0.0
    loading_s: _Seconds = 0.0
    peak_memory: int = 0
    steady_memory: int = 0
    cpus: int = 0
    loaders: list[Loader] = []


class Piece(msgspec.Struct, rename="camel"):
    """Some of a file's events, and whichever of its other keys were next to them."""

    trace_events: list[Event] = []
    device_properties: list[dict[str, Any]] | None = None
    distributed_info: Any = None
    base_time_nanoseconds: Any = None  # what the stamps are counted from
    hetsim: Measurements | None = None


_DECODER = msgspec.json.Decoder(Piece, strict=False)
_KEYS = [frozenset(each.__struct_encode_fields__) for each in (Event, Arguments)]
_EVENTS = '{"traceEvents":['


def pieces(path: Path) -> Iterator[Piece]:
    check_size(size := path.stat().st_size, MAX_JSON_SIZE, path)
    may_pass_limits = is_gzipped(path) or size > _SMALLEST_EVENT * MAX_EVENTS
    with _text_of(path) as stream:
        text = stream.read(_PIECE)
        text += "" if _OPENING.search(text) else stream.read(_HEAD)
        opening = _OPENING.search(text)
        if opening is None:
            raise _damaged(path, "it has no `traceEvents`")
        is_list = opening[0].lstrip() == "["
        try:
            if not is_list:
                yield _first_piece(text[: opening.end()])
            text = text[opening.end() :]
            for number, more in enumerate(iter(partial(stream.read, _PIECE), "")):
                is_due = may_pass_limits and number == _PIECES_BEFORE_COUNTING
                if is_due or len(text) > _LARGEST_EVENT:
                    _check_limits(path)
                if len(text) > _LARGEST_EVENT:
                    raise _damaged(path, "an event has no end")
                piece, text = _whole_events(text)
                yield piece
                text += more
            yield _last_piece(text + "}" * is_list)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            # The decoder counts from the start of a piece, which would only mislead.
            reason = re.sub(r" \(byte \d+\)|\$\.traceEvents\[\d+\]\.?", "", str(error))
            raise _damaged(
                path, re.sub("^[A-Z](?![A-Z])", lambda m: m[0].lower(), reason)
            ) from None


@contextmanager
def _text_of(path: Path) -> Iterator[io.TextIOWrapper]:
    with unpacked(path) as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        yield io.TextIOWrapper(file, encoding, errors="replace", newline="\n")


def _check_limits(path: Path) -> None:
    """Counting the events that have a duration, whose phase is X, is far quicker than parsing."""
    size = events = 0
    with _text_of(path) as stream:
        while text := stream.read(_PIECE):
            size, events = size + len(text), events + text.count('"X"')
            check_size(size, MAX_JSON_SIZE, path)
            check_events(events, path)


def _first_piece(text: str) -> Piece:
    return _if_valid(text + "]}") or _from_values(repair.other_keys_in(text))


def _whole_events(text: str) -> tuple[Piece, str]:
    """Splits the text after its last whole event.

    What looks like the gap between two events may lie within one. The events before it then
    fail to decode, as flawed ones do, and are taken one by one.
    """
    gap = _REVERSED_GAP.search(text[:-_USUAL_EVENT:-1])
    if gap and (piece := _if_valid(f"{_EVENTS}{text[: len(text) - gap.end() + 1]}]}}")):
        return piece, text[len(text) - gap.start() - 1 :]
    *whole, rest = repair.split_events(text)
    return Piece(_one_by_one(whole)), rest


def _last_piece(text: str) -> Piece:
    if piece := _if_valid(_EVENTS + text):
        return piece
    *whole, rest = repair.split_events(text)
    last, ending = repair.split_ending(rest)
    piece = _from_values(repair.other_keys_in(ending))
    piece.trace_events = _one_by_one([*whole, last])
    return piece


def _one_by_one(texts: list[str]) -> list[Event]:
    events = []
    for text in texts:
        piece = _if_valid(f"{_EVENTS}{text}]}}")
        piece = piece or _from_values({"traceEvents": [repair.event_in(text, *_KEYS)]})
        events += piece.trace_events
    return events


def _if_valid(text: str) -> Piece | None:
    """A value of the wrong type is no flaw of Kineto's, and is raised."""
    try:
        return _DECODER.decode(text)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        return None


def _from_values(values: dict[str, Any]) -> Piece:
    return _DECODER.decode(msgspec.json.encode(values))


def _damaged(path: Path, reason: str) -> InputError:
    return InputError(
        f"this profile is truncated or damaged: {reason}",
        Place(str(path)),
        "Export it again, and let the program finish writing before you copy the file.",
    )
