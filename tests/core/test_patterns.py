from fnmatch import fnmatchcase
from random import Random

from hetsim.core.patterns import NameIndex


def test_patterns_match_what_a_plain_search_finds():
    rng = Random(0)

    def text(letters, longest):
        return "".join(rng.choices(letters, k=rng.randint(1, longest)))

    names = list({text("ab.", 25) for _ in range(200)})
    index = NameIndex(names)
    for _ in range(300):
        pattern = rng.choice(
            [f"*{rng.choice(names)[1:-1]}*", f"{text('ab.*', 4)}*{text('ab.*', 4)}"]
        )
        assert index.matching(pattern) == [
            n for n, x in enumerate(names) if fnmatchcase(x, pattern)
        ]


def test_a_pattern_for_each_name_tries_few_of_them():
    class Counted(list):
        reads = 0

        def __getitem__(self, position):
            self.reads += 1
            return super().__getitem__(position)

    for pattern in ("tile{}.*", "*e{}.x", "*e{}.*", "t*e{}.*x"):
        names = Counted(f"tile{n}.x" for n in range(500))
        index = NameIndex(names)
        assert all(index.matching(pattern.format(n)) == [n] for n in range(500))
        assert names.reads < 12 * 500
