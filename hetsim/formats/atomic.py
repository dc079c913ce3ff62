"""Writing a file so that it is either whole or untouched."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hetsim.core.errors import InputError, Place


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yields a scratch path to write to, which takes the place of `path` if the block succeeds.

    Missing folders are created. A failure to write is an InputError.
    """
    target = Path(path)
    try:
        if target.exists() and not target.is_file() and not target.is_dir():
            yield target  # A pipe or a device, such as /dev/stdout, must not be replaced.
            return
        target = target.resolve()  # A symbolic link stays, and its target is replaced.
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = target.parent / f".{os.urandom(6).hex()}{target.suffix}"
        try:
            yield scratch
            scratch.replace(target)
        finally:
            with suppress(OSError):
                scratch.unlink()
    except OSError as error:
        raise cannot_write(path, error) from None


def cannot_write(path: str | Path, error: OSError) -> InputError:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return InputError(
        f"cannot write this file: {error.strerror or error}",
        Place(str(path)),
        "Free some space, or choose another disk." if is_full else "Choose another path.",
    )


def append_bytes(path: Path, content: bytes) -> None:
    """Adds all of the content to the file or, if the disk fills up, none of it."""
    try:
        size = path.stat().st_size
        try:
            with path.open("ab") as file:
                file.write(content)
        except BaseException:
            os.truncate(path, size)
            raise
    except OSError as error:
        raise cannot_write(path, error) from None


def write_bytes(path: str | Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: str | Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def check_writable(path: str | Path, keep: Iterable[Path] = ()) -> None:
    """Refuses, before any long work, a path that cannot be written or is one of the inputs."""
    target = Path(os.path.realpath(path))
    # Path.exists would raise on a name that is too long.
    nearest = next(part for part in (target, *target.parents) if os.path.exists(part))  # noqa: PTH110
    if any(target == Path(os.path.realpath(kept)) for kept in keep):
        problem = "it is an input of this command"
    elif nearest == target and target.is_dir():
        problem = "it is a folder"
    elif nearest != target and not nearest.is_dir():
        problem = f"{nearest} is not a folder"
    elif not os.access(nearest, os.W_OK):
        problem = "permission denied"
    else:
        return
    raise InputError(f"cannot write this file: {problem}", Place(str(path)), "Choose another path.")
