"""Finding the names that match a pattern, without trying them all."""

import re
from bisect import bisect_left


class NameIndex:
    """Only the names that share a pattern's beginning, or else its end, are tried."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._forwards = sorted((name, index) for index, name in enumerate(names))
        self._backwards = sorted((name[::-1], index) for index, name in enumerate(names))

    def matching(self, pattern: str) -> list[int]:
        """Positions in `names`, in order. A * stands for any text."""
        parts = pattern.split("*")
        ranges = [
            (ordered, bisect_left(ordered, (end,)), bisect_left(ordered, (f"{end}\U0010ffff",)))
            for ordered, end in ((self._forwards, parts[0]), (self._backwards, parts[-1][::-1]))
        ]
        ordered, first, stop = min(ranges, key=lambda each: each[2] - each[1])
        # Each middle part takes its first occurrence for good, so that matching never backtracks.
        middle = "".join(f"(?>.*?{re.escape(part)})" for part in parts[1:-1])
        whole = re.compile(f"{re.escape(parts[0])}{middle}.*{re.escape(parts[-1])}", re.DOTALL)
        return sorted(
            index for _, index in ordered[first:stop] if whole.fullmatch(self.names[index])
        )
