"""hetsim as users install it: outside the checkout, with a compiler and without."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ("hetsim", "platforms", "scenarios", "traces")
BUILD_FILES = ("pyproject.toml", "setup.py", "mypyc.ini", "MANIFEST.in", "README.md")
# Compiled code checks types that plain Python lets through, so these run on both builds.
ALSO_COMPILED = (
    "runtime/test_runtime",
    "schedulers/test_schedulers",
    "runtime/test_data_policies",
    "cli/test_files",
    "formats/test_graph_formats",
    "study/test_results",
    "study/test_what_if",
)


def python(*arguments, site, cwd):
    environment = os.environ | {"PYTHONPATH": str(site)}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def pip(*arguments, **variables):
    command = [sys.executable, "-m", "pip", *map(str, arguments), "-q", "--no-deps"]
    subprocess.run(command, check=True, env=os.environ | variables)


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for folder in SOURCES:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in BUILD_FILES:
        shutil.copy(ROOT / file, copy)
    return copy


def check_bundled_scenario(site, cwd, build):
    assert f"({build})" in python("-m", "hetsim", "--version", site=site, cwd=cwd)
    arguments = ("run", "cholesky", "--json", "--no-what-if")
    runs = json.loads(python("-m", "hetsim", *arguments, site=site, cwd=cwd))["runs"]
    assert [run["tasks"] for run in runs] == [1540] * 3
    assert "<svg" in (cwd / "cholesky.html").read_text(encoding="utf-8")
    installed = {path.relative_to(site) for path in (site / "hetsim").rglob("*")}
    wanted = {path.relative_to(ROOT) for path in (ROOT / "hetsim").rglob("*.*")}
    assert not {path for path in wanted - installed if path.suffix != ".pyc"}


@pytest.mark.skipif(not (shutil.which("cc") or os.environ.get("CI")), reason="needs a C compiler")
def test_a_wheel_is_compiled_and_behaves_as_the_sources_do(source, tmp_path):
    site, elsewhere = tmp_path / "site", tmp_path / "elsewhere"
    pip("wheel", source, "--wheel-dir", tmp_path, HETSIM_COMPILE="1")
    assert not list((source / "hetsim").rglob("*.so")), "a binary could shadow an edit"
    pip("install", next(tmp_path.glob("*.whl")), "--target", site)
    shutil.copytree(ROOT / "tests", elsewhere / "tests")
    check_bundled_scenario(site, elsewhere, "compiled")

    plain = python("-m", "tests.digests", 40, site=ROOT, cwd=ROOT)
    assert len({line.split()[-1] for line in plain.splitlines()}) > 200
    assert python("-m", "tests.digests", 40, site=site, cwd=elsewhere) == plain
    for folder in SOURCES[1:]:
        shutil.copytree(ROOT / folder, elsewhere / folder)
    files = [f"tests/{name}.py" for name in ALSO_COMPILED]
    python("-m", "pytest", "-q", *files, site=site, cwd=elsewhere)


def test_a_git_url_installs_without_a_compiler(source, tmp_path):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "Test")):
        subprocess.run(["git", *arguments], cwd=source, check=True)
    site = tmp_path / "site"
    pip("install", f"git+{source.as_uri()}", "--target", site, CC="no-such-compiler")
    check_bundled_scenario(site, tmp_path, "plain Python")
