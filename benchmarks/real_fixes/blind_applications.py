"""Records some of `applications.py`, writes the predictions down, and then makes and times them.

usage: python benchmarks/real_fixes/blind_applications.py FOLDER NAME...

`translator`, `classifier` and `listener` were written after the model was last changed. The first
trial of `speech`, `denoiser` and `recommender` changed it, so they are no longer blind.

The changes are the first four that hetsim lists of those that the applications can make, and a
larger batch. Each is printed with its place in that list. FOLDER keeps the recordings, the
predictions, and a profile of each changed program that was missed by much.
"""

import json
import subprocess
import sys
from pathlib import Path

SCRIPT = str(Path(__file__).with_name("applications.py"))
HETSIM = (sys.executable, "-m", "hetsim")
FIXES = (
    "precision",
    "compile",
    "channels_last",
    "aligned",
    "fused_optimizer",
    "loader",
    "drop_waits",
    "graphs",
)
WORTH_A_PROFILE = 0.08  # an error


def predictions(name, folder):
    profile = str(folder / f"{name}.json.gz")
    run = [*HETSIM, "record", "-o", profile, "--json", "--no-report", SCRIPT, name]
    result = json.loads(subprocess.run(run, check=True, stdout=subprocess.PIPE).stdout)
    (folder / f"{name}.predicted.json").write_text(json.dumps(result))
    listed = [each | {"place": place} for place, each in enumerate(result["what_ifs"], 1)]
    fixes = [each for each in listed if each["change"].startswith(FIXES)]
    batches = [each for each in listed if each["change"] == "batch:2"]
    return [{"change": "none", "place": "", **result["runs"][0]}, *fixes[:4], *batches]


def row(name, predicted, real, least, most):
    step, (low, high) = predicted["step_s"], predicted["step_estimate_s"].values()
    cells = (
        *(name, predicted["place"], predicted["change"]),
        f"{step * 1e3:.2f} ({low * 1e3:.2f} to {high * 1e3:.2f})",
        f"{real * 1e3:.2f}",
        f"{(most - least) / real:.0%}",
        f"{step / real - 1:+.1%}" + ("" if low <= real <= high else ", missed"),
    )
    return f"| {' | '.join(map(str, cells))} |"


def main(folder, *names):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    trials = [(name, each) for name in names for each in predictions(name, folder)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    programs = [
        subprocess.Popen([sys.executable, SCRIPT, name, "--time", each["change"]], **pipes)
        for name, each in trials
    ]
    are_ready = [program.stdout.readline() for program in programs]
    print("| application | place | change | predicted, ms | real | spread | error |")
    for (name, each), program, is_ready in zip(trials, programs, are_ready, strict=True):
        if is_ready:
            print(file=program.stdin, flush=True)
        times = [float(word) for word in program.stdout.readline().split()]
        if not times:
            print(f"| {name} | {each['place']} | {each['change']} | failed |", flush=True)
            continue
        print(row(name, each, *times), flush=True)
        is_missed = abs(each["step_s"] / times[0] - 1) > WORTH_A_PROFILE
        program.communicate(f"{folder / name}.{each['change']}.json.gz" if is_missed else "")


if __name__ == "__main__":
    main(*sys.argv[1:])
