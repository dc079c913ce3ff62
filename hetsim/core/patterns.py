"""Finding the names that match a pattern, without trying them all."""

import re
from bisect import bisect_left
from collections.abc import Sequence

_FEW = 32  # It is quicker to try this many names than to narrow them down.
_SCANS_BEFORE_INDEXING = 8  # An index of pieces costs about as much as this many scans.
_LONGEST_PIECE = 16


class NameIndex:
    """Only the names that share a pattern's beginning, its end or a piece of it are tried."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._forwards = sorted((name, index) for index, name in enumerate(names))
        self._backwards = sorted((name[::-1], index) for index, name in enumerate(names))
        self._tried = 0
        self._pieces: dict[int, dict[str, list[int]]] = {}  # by their length

    def matching(self, pattern: str) -> list[int]:
        """Positions in `names`, in order. A * stands for any text."""
        parts = pattern.split("*")
        # Each middle part takes its first occurrence for good, so that matching never backtracks.
        middle = "".join(f"(?>.*?{re.escape(part)})" for part in parts[1:-1])
        whole = re.compile(f"{re.escape(parts[0])}{middle}.*{re.escape(parts[-1])}", re.DOTALL)
        return sorted(n for n in self._candidates(parts) if whole.fullmatch(self.names[n]))

    def _candidates(self, parts: list[str]) -> Sequence[int]:
        ranges = [
            (ordered, bisect_left(ordered, (end,)), bisect_left(ordered, (f"{end}\U0010ffff",)))
            for ordered, end in ((self._forwards, parts[0]), (self._backwards, parts[-1][::-1]))
        ]
        ordered, first, stop = min(ranges, key=lambda each: each[2] - each[1])
        if stop - first > _FEW and self._tried > _SCANS_BEFORE_INDEXING * len(self.names):
            holders = [self._holding(piece) for part in parts[1:-1] for piece in _pieces(part)]
            if holders and len(fewest := min(holders, key=len)) < stop - first:
                return fewest
        self._tried += stop - first
        return [index for _, index in ordered[first:stop]]

    def _holding(self, piece: str) -> list[int]:
        length = len(piece)
        if length not in self._pieces:
            found = self._pieces[length] = {}
            for index, name in enumerate(self.names):
                for each in {name[at : at + length] for at in range(len(name) - length + 1)}:
                    found.setdefault(each, []).append(index)
        return self._pieces[length].get(piece, [])


def _pieces(part: str) -> list[str]:
    length = min(len(part), _LONGEST_PIECE)
    return [part[at : at + length] for at in range(len(part) - length + 1) if part]
