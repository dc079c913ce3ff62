"""Codelets that hang or crash the process, through the real command."""

import json
import os
import signal
import subprocess
import sys
import time

from hetsim.formats.native.platform_file import read_platform
from hetsim.study.calibration.overheads import this_build
from tests.real_runs import this_machine, write_scenario

KERNELS = """
import ctypes, os, pathlib

def fine(x):
    x += 1

def crashes(x):
    ctypes.string_at(0)

def exits(x):
    ctypes.CDLL(None).exit(0)

def hangs(x):
    pathlib.Path("hanging").touch()
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):  # no signal ends the second wait, and it keeps the GIL
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)
"""


def start(folder, function, *command):
    (folder / "k.py").write_text(KERNELS)
    for name, code in (("good", "fine"), ("bad", function)):
        task = {"codelet": name, "reads": "x", "writes": "x", "flops": 1}
        graph = {"data": {"x": {"shape": [4], "dtype": "float64"}}, "tasks": [task]}
        (folder / f"{name}.json").write_text(json.dumps(graph))
        keys = {"workload": {"trace": f"{name}.json"}, "codelets": {name: {"cpu": f"k.py:{code}"}}}
        os.rename(write_scenario(folder, **keys), folder / f"{name}.yaml")  # noqa: PTH104
    return subprocess.Popen(
        [sys.executable, "-m", "hetsim", *command],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        stderr=subprocess.PIPE,
        text=True,
    )


def test_a_crash_is_named_and_earlier_measurements_are_kept(tmp_path):
    platform = this_machine() | {"overheads_build": this_build()}
    (tmp_path / "platform.yaml").write_text(json.dumps(platform))
    scenarios = ("--scenario", "good.yaml", "--scenario", "bad.yaml")
    process = start(tmp_path, "crashes", "calibrate", "--quick", *scenarios)
    last = process.communicate()[1].splitlines()[-1]
    assert last == "error: codelet 'bad' (CPU, k.py:crashes) ended the process (Segmentation fault)"
    assert process.returncode == 1
    assert read_platform(tmp_path / "platform.yaml").models.codelets() == ["good"]


def test_a_native_exit_does_not_pass_for_success(tmp_path):
    process = start(tmp_path, "exits", "validate", "bad.yaml")
    assert "k.py:exits) ended the process (exit status 0)" in process.communicate()[1]
    assert process.returncode == 1


def test_one_interruption_ends_a_hung_codelet(tmp_path):
    process = start(tmp_path, "hangs", "validate", "bad.yaml")
    while not (tmp_path / "hanging").exists() and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    last = process.communicate(timeout=60)[1].splitlines()[-1]
    assert last.startswith("interrupted: codelet 'bad' (CPU, k.py:hangs) did not return")
    assert process.returncode == 130
    assert not list(tmp_path.glob("*.html"))
