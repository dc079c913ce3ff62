"""The manual's study on the public graphs that it reports on. test_docs.py runs its other parts."""

import runpy
import sys

import pytest

from tests.test_docs import ROOT, commands, text_of

PAGE = ROOT / "docs" / "research.md"
PUBLIC = ("wfformat/*.v1.5.json", "dax/*[0-9].xml", "stg/*.stg")


@pytest.mark.filterwarnings("ignore::hetsim.HetsimWarning")
def test_the_pages_figures_are_what_its_script_prints(shared, tmp_path, monkeypatch, capsys):
    list(commands(PAGE, tmp_path))  # this writes the page's files
    (tmp_path / "graphs").mkdir()
    for pattern in PUBLIC:
        for file in (shared / "graphs").glob(pattern):
            (tmp_path / "graphs" / file.name).write_bytes(file.read_bytes())
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    runpy.run_path("study.py")
    del sys.modules["critical"]
    printed = capsys.readouterr().out
    assert printed.count("over 10 workloads") == 3
    assert printed in text_of(PAGE)
    assert (tmp_path / "figure.html").exists()
