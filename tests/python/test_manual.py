"""The README and the docs against the code.

Their Python samples run in test_torch_examples.py and test_paddle_examples.py, and their C++
samples and install commands in tests/install.
"""

import inspect
import itertools
import re
import shlex

import pytest

import halfulp
from halfulp import _cli
from manual import PAGES, ROOT, samples, shell_commands

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_each_sample_is_of_a_kind_that_a_test_runs():
    for sample in samples():
        in_cpp = sample.language in ("cpp", "cmake") and sample.page.stem in ("cpp", "cuda")
        assert in_cpp or sample.language in ("python", "sh", "text"), sample


@pytest.mark.parametrize("command", dict.fromkeys(shell_commands()))
def test_a_command_names_what_exists(command):
    program, *words = itertools.dropwhile(lambda word: "=" in word, shlex.split(command))
    if program == "halfulp":
        assert _cli.parser().parse_args(words).command == words[0]
    elif program == "make":
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
        assert {word for word in words if "=" not in word} <= set(targets)
    else:
        assert program.rpartition("/")[2] in ("apt", "cmake", "pip", "pytest", "python", "python3")
        assert all((ROOT / word).exists() for word in words if word.endswith(".py"))


@pytest.mark.full
@pytest.mark.parametrize("command", [it for it in shell_commands() if it.startswith("halfulp ")])
def test_a_halfulp_command_runs(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = command.split()[1:]
    status = _cli.main(words)
    assert status == ("wrong " in capsys.readouterr().out.replace("0 wrong", ""))
    assert {path.name for path in tmp_path.iterdir()} == {word for word in words if "." in word}


def test_the_signatures_are_the_real_ones():
    text = (ROOT / "docs" / "ops.md").read_text()
    shown = re.findall(r"(?:^|^\| `)(\w+)\(((?:a|x|num_rows)\b[^)]*)\)", text, re.M)
    assert len(shown) >= 11
    for name, parameters in shown:
        real = inspect.signature(getattr(halfulp, name)).parameters.values()
        written = inspect.signature(eval(f"(lambda {parameters}: None)")).parameters.values()
        assert list(written) == [it.replace(annotation=it.empty) for it in real], name


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", it).replace(" ", "-").lower() for it in headings
            ]


@each_page
def test_files_that_are_named_exist(page):
    folders = "bench|cmake|examples|include|python|scripts|src|tests"
    named = re.findall(rf"[` ]((?:{folders})/[\w/.*]*)[` ]", page.read_text())
    assert [path for path in named if not any(ROOT.glob(path))] == []
