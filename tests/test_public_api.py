"""The Python API explains itself: whole signatures, numpydoc docstrings, and examples that run."""

import dataclasses
import doctest
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from samples import COMMANDS

import skyembed

ROOT = Path(__file__).parents[1]

# These examples run the backbone again, or draw a whole report.
SLOW_EXAMPLES = {"distil", "explain", "finetune", "report", "stress"}


def public_api():
    """Return every public function and method by name, and every class of ours that one of them returns."""
    functions, classes = {}, {}
    waiting = [getattr(skyembed, name) for name in skyembed.__all__]
    while waiting:
        one = waiting.pop()
        if not inspect.isfunction(one):
            continue
        functions[one.__qualname__] = one
        result = inspect.signature(one).return_annotation
        if inspect.isclass(result) and result.__module__.split(".")[0] in COMMANDS.values():
            classes[result.__name__] = result
            waiting += [member for name, member in vars(result).items() if not name.startswith("_")]
    return functions, classes


FUNCTIONS, CLASSES = public_api()


def section(documented, title):
    """Return the text of a numpydoc section, or None if there is none."""
    parts = re.split(r"^(\w+)\n-{3,}\n", inspect.getdoc(documented), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True)).get(title)


def described_names(text):
    """Return the names in a numpydoc list that have both a type and a description."""
    entries = re.findall(r"^\*?([\w, ]+) : .+\n    \S", text or "", flags=re.MULTILINE)
    return [name for entry in entries for name in entry.split(", ")]


@pytest.mark.parametrize("name", sorted(FUNCTIONS))
def test_every_parameter_is_in_the_signature_and_is_explained(name):
    signature = inspect.signature(FUNCTIONS[name])
    parameters = [one for one in signature.parameters.values() if one.name != "self"]
    assert [
        one.name for one in parameters if one.kind is one.VAR_KEYWORD or one.annotation is one.empty
    ] == []
    assert described_names(section(FUNCTIONS[name], "Parameters")) == [one.name for one in parameters]
    assert section(FUNCTIONS[name], "Returns")


@pytest.mark.parametrize("name", sorted(name for name in CLASSES if dataclasses.is_dataclass(CLASSES[name])))
def test_every_field_of_a_result_is_explained(name):
    fields = [field.name for field in dataclasses.fields(CLASSES[name]) if not field.name.startswith("_")]
    assert sorted(described_names(section(CLASSES[name], "Attributes"))) == sorted(fields)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow) if name in SLOW_EXAMPLES else name
        for name in sorted(FUNCTIONS)
    ],
)
def test_the_example_runs_and_prints_what_it_says(name, demo):
    text = section(FUNCTIONS[name], "Examples") or ""
    example = doctest.DocTestParser().get_doctest(text, {"skyembed": skyembed}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    assert attempted
    assert not failed


@pytest.mark.parametrize("module", ["store.messages.errors", "store.options.declaration"])
def test_the_examples_of_internal_modules_hold_too(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted
    assert not failed


def test_a_misspelt_keyword_is_refused_with_a_suggestion():
    with pytest.raises(TypeError, match="Did you mean label_column"):
        skyembed.fit(label_colum="grade")


@pytest.mark.slow
def test_a_type_checker_sees_every_option():
    Path("program.py").write_text(
        "import skyembed\n"
        "skyembed.embed('images', catalog='objects.csv', bands=['g', 'r'])\n"
        "skyembed.fit('probe', label_column='grade', splits=3)\n"
        "skyembed.fit('probe', label_colum='grade')\n"
        "skyembed.embed('images', noise_clip='three')\n"
    )
    settings = ["--config-file", ROOT / "pyproject.toml", "--cache-dir", ROOT / ".mypy_cache"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *settings, "program.py"], capture_output=True, text=True
    )
    assert re.findall(r"^program.py:(\d+): error", done.stdout, flags=re.MULTILINE) == ["4", "5"]
