"""How often relieving the limit that hetsim names gains the most, or within a fifth of it.

It also checks each headline's figures against the tables of the terminal and of the report.

python -m benchmarks.limits [FIRST_SEED] [COUNT]
"""

import sys
import warnings
from collections import Counter

from hetsim.study.run import run_scenario
from tests.figures import in_terminal, on_first_screen, said
from tests.reliefs import gains, is_hit, varied_scenario


def main(first: int = 5000, count: int = 300) -> None:
    warnings.simplefilter("ignore")
    named: Counter[str] = Counter()
    hits: Counter[str] = Counter()
    for seed in range(first, first + count):
        scenario = varied_scenario(seed)
        result = run_scenario(scenario, what_if=True)
        run = result.best
        saved = gains(scenario, run.completion)
        named[result.headline.limit] += 1
        if stray := said(result) - (in_terminal(result) & on_first_screen(result)):
            print(f"seed {seed}: no table has {', '.join(sorted(stray))}")
        hits["all figures in the tables"] += not stray
        kinds = {"with what-ifs": result.headline.limit, "without what-ifs": run.account.limit.kind}
        for mode, kind in kinds.items():
            hits[mode] += is_hit(kind, saved)
            if not is_hit(kind, saved):
                shares = (f"{k} {s / run.completion:.0%}" for k, s in saved.items() if s)
                print(f"seed {seed}, {mode}: named {kind}; reliefs save {', '.join(shares)}")
    print("named:", ", ".join(f"{kind} {number}" for kind, number in named.most_common()))
    for mode, number in hits.items():
        print(f"{mode}: {number} of {count} ({number / count:.1%})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
