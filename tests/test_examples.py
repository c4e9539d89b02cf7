"""The examples in the docstrings and in the manual run, and print what they show.

NumPy is set to raise on underflow meanwhile, which must make no difference.
"""

import doctest
import importlib
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import lindley

ROOT = Path(__file__).parent.parent
SOURCES = [
    path for path in sorted((ROOT / "src").rglob("*.py")) if ">>>" in path.read_text("utf-8")
]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.stem)
def test_docstring_examples_print_what_they_show(path):
    parts = path.relative_to(ROOT / "src").with_suffix("").parts
    module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
    with np.errstate(all="raise"):
        outcome = doctest.testmod(module, globs={"lindley": lindley, "np": np}, optionflags=FLAGS)
    assert outcome.attempted > 0
    assert outcome.failed == 0


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "pycon")], ids=lambda p: p.name)
def test_python_sessions_in_the_manual_print_what_they_show(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = "\n".join(re.sub(r"\n\n(?!>>>)", "\n<BLANKLINE>\n", b) for b in blocks(page, "pycon"))
    test = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    with np.errstate(all="raise"):
        outcome = doctest.DocTestRunner(optionflags=FLAGS).run(test)
    assert outcome.attempted > 0
    assert outcome.failed == 0


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "console")], ids=lambda p: p.name)
def test_commands_in_the_manual_print_what_they_show(page, monkeypatch, capsys):
    from lindley.cli import main

    monkeypatch.chdir(ROOT)
    for block in blocks(page, "console"):
        command, shown = block.split("\n", 1)
        main(shlex.split(command)[2:])
        printed = "".join(capsys.readouterr())
        assert doctest.OutputChecker().check_output(shown, printed, FLAGS), printed
