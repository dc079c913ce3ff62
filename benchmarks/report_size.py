"""The size of a large run's report, and how long it takes to open against a small run's.

Both are Cholesky factorisations on StarPU's `mirage`. A page is ready once its charts are drawn.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from hetsim.apps.cholesky import cholesky
from hetsim.core.errors import HetsimWarning
from hetsim.core.parameters import RuntimeChoice
from hetsim.core.scenario import Scenario, SchedulerChoice
from hetsim.formats.starpu.sampling import import_platform
from hetsim.report.run.page import write_report
from hetsim.study.run import run_scenario

SAMPLING = Path(__file__).resolve().parents[2] / "shared" / "starpu" / "sampling"
SMALL_TILES = 10
MOST_BYTES = 20e6
MOST_RATIO = 3.0
FLAGS = ("--disable-gpu", "--disable-background-networking", "--disable-component-update")


def write(tiles: int, options: argparse.Namespace, path: Path) -> None:
    scenario = Scenario(
        platform=import_platform(options.sampling, "mirage"),
        graph=cholesky(tiles, 960),
        schedulers=tuple(map(SchedulerChoice, options.schedulers)),
        runtime=RuntimeChoice("starpu-simgrid"),
    )
    result = run_scenario(scenario)
    write_report(result, path)
    print(f"{len(result.best.timeline.tasks):>9,} tasks: {path.stat().st_size / 1e6:.1f} MB")


def seconds_to_open(browser: Browser, path: Path) -> float:
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    start = time.perf_counter()
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-state=ready]", timeout=120_000)
    seconds = time.perf_counter() - start
    page.close()
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sampling", type=Path, default=SAMPLING)
    parser.add_argument("--tiles", type=int, default=100)
    parser.add_argument("--schedulers", nargs="+", default=["dmdas"])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore", HetsimWarning)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        small, large = Path(folder, "small.html"), Path(folder, "large.html")
        write(SMALL_TILES, options, small)
        write(options.tiles, options, large)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        seconds_to_open(browser, small)  # the browser's own start is no part of either page
        ratio = statistics.median(
            seconds_to_open(browser, large) / seconds_to_open(browser, small)
            for _ in range(options.repeats)
        )
        print(f"the large report is ready in {ratio:.2f} times the small one's time")
        return int(ratio > MOST_RATIO or large.stat().st_size > MOST_BYTES)


if __name__ == "__main__":
    sys.exit(main())
