"""Check that the public names are those in interface.toml. Add new names to that file, and remove none."""

import importlib
import inspect
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import httpx
import numpy as np
import pytest
import typer.main
from samples import COMMANDS, picture, write_classes

import skyembed
from analysis.viewer import serving

PINNED = tomllib.loads(Path(__file__).with_name("interface.toml").read_text())


def assert_pinned(section, found):
    """Assert that `found`, a dict from each owner to its names, matches a section of interface.toml."""
    pinned = {(owner, word) for owner, words in PINNED[section].items() for word in ["", *words.split()]}
    present = {(owner, word) for owner, words in found.items() for word in ["", *words]}
    assert sorted(pinned - present) == [], "Programs rely on these, so put them back."
    assert sorted(present - pinned) == [], f"These are new: add them to [{section}]."


def parameters(function):
    """Yield each parameter as `position:name=default`.

    A keyword-only parameter has no position, and a default of None is left out.
    """
    named = [
        parameter for parameter in inspect.signature(function).parameters.values() if parameter.name != "self"
    ]
    for place, parameter in enumerate(named, 1):
        position = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{place}:"
        default = "" if parameter.default in (None, parameter.empty) else f"={parameter.default}"
        yield position + parameter.name + default


def subcommands():
    """Yield the full name and the command object of every subcommand."""
    for command, package in COMMANDS.items():
        group = typer.main.get_command(importlib.import_module(f"{package}.cli").app)
        for name, subcommand in group.commands.items():
            yield f"{command} {name}", subcommand


def test_functions_and_what_they_return():
    found = {}
    waiting = {name: getattr(skyembed, name) for name in skyembed.__all__}
    while waiting:
        name, public = waiting.popitem()
        found[name] = [] if inspect.isclass(public) else list(parameters(public))
        result = getattr(public, "__annotations__", {}).get("return")
        if inspect.isclass(result) and result.__module__.split(".")[0] in COMMANDS.values():
            members = {key: value for key, value in vars(result).items() if not key.startswith("_")}
            found[f"{name}()"] = list(inspect.get_annotations(result) | members)
            waiting |= {
                f"{name}().{key}": value for key, value in members.items() if inspect.isfunction(value)
            }
    assert_pinned("python", found)


def test_commands_and_flags():
    def words(command):
        for place, parameter in enumerate(command.params, 1):
            if parameter.param_type_name == "argument":
                yield f"{place}:{parameter.name.upper()}"
            else:
                default = (
                    "" if parameter.default is None or parameter.default is False else f"={parameter.default}"
                )
                repeatable = "…" if parameter.multiple else ""
                yield from (name + default + repeatable for name in parameter.opts)
                yield from parameter.secondary_opts

    assert_pinned("flags", {name: list(words(command)) for name, command in subcommands()})


def test_the_values_that_flags_take():
    from analysis.search.novelty_scores import METHODS
    from embedder.images.stretch import STRETCHES
    from embedder.inference.hardware import PRECISIONS
    from embedder.models.network import POOLS
    from heads.options import KINDS, OOD_SCORES
    from heads.tuning.plans import PRESETS
    from store.disk.tables import TABLE_FORMATS

    tables = {"KIND": KINDS, "--method": METHODS, "--stretch": STRETCHES, "--precision": PRECISIONS}
    tables |= {"--pools": POOLS, "--ood-score": OOD_SCORES, "--preset": PRESETS, "--out": TABLE_FORMATS}
    assert_pinned("values", {name: list(table) for name, table in tables.items()})


def test_no_help_imports_anything_heavy():
    script = f"""
import importlib, sys, skyembed
for line in {[*COMMANDS, *dict(subcommands())]}:
    command, *rest = line.split()
    try:
        importlib.import_module({COMMANDS}[command] + ".cli").app([*rest, "--help"], prog_name=command)
    except SystemExit as stop:
        assert stop.code == 0
sys.exit(str(sorted({{"torch", "ray", "faiss", "astropy", "polars", "numpy"}} & set(sys.modules))))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.strip() == "[]"
    assert done.stdout.count("Usage:") == len(COMMANDS) + len(PINNED["flags"])


def test_routes(released, monkeypatch):
    apps = []
    application = serving.application

    def recording_application(*arguments):
        apps.append(application(*arguments))
        return apps[0]

    monkeypatch.setattr(serving, "application", recording_application)
    found = {}
    with skyembed.serve("probe", port=0) as viewer:
        address, _, token = viewer.url.partition("/?token=")

        def ask(route, body=None, **query):
            method = "GET" if body is None else "POST"
            query = {"token": token, **query}
            reply = httpx.request(method, f"{address}/api/{route}", params=query, json=body, trust_env=False)
            found[f"the reply of {route}"] = list(keys(reply.raise_for_status().json()))

        def head_is_loading():
            state = httpx.get(f"{address}/api/state?token={token}", trust_env=False).json()
            return state["tasks"]["head"]["state"] == "running"

        while head_is_loading():
            time.sleep(0.05)
        ask("state")
        ask("heads")
        ask("views", {"ids": ["g1"]})
        ask("search", text="g1")
        ask("object", id="g1")
        ask("neighbours", id="g1")
        ask("edits/label", {"changes": [{"id": "g1", "value": "new"}]})
    schema = apps[0].openapi()
    for path, methods in schema["paths"].items():
        for method, route in methods.items():
            found[f"{method.upper()} {path}"] = [
                parameter["name"] for parameter in route.get("parameters", ())
            ]
    for name, body in schema["components"]["schemas"].items():
        if "Error" not in name:
            found[name] = list(body["properties"])
    assert_pinned("routes", found)


MODEL = "--features small --backbone small"
JOB = "--container skyembed:1 --json -- embed run --dataset s3://a/b --store s3://a/b.store"
LINES = f"""
embed datasets
embed backbones
embed preview --dataset images --out preview.png
embed run --name small --backbone small
embed run --backbone small --size 16 --dry-run
embed adapt --store many.store
store info
store verify
store index --features small
store label objects.csv
store relocate images
store export --out objects.ecsv --features small
heads fit probe --features small --splits 1 --positive lens --ood-store strange.store
heads fit regressor --features small --splits 1 --label-column flux
heads fit uegmc --features small --splits 1 --pretraining wide --name refitted
heads sweep --features small --splits 1
heads finetune {MODEL} --size 32 --unfreeze 1 --epochs 1
heads auto --features small --target 0.01
heads list
heads compare probe sweep
heads predict uegmc
heads predict regressor
heads predict finetuned --cascade
analyze similar --id g1 --features small
analyze novelty --features small
analyze rank --features small
analyze duplicates --features small
analyze stress probe --only jpeg --backbone small
analyze explain probe --id g1 --backbone small
analyze report probe --skip layers,map,novelty,duplicates,pictures --figures none
analyze serve probe --port 0
launch slurm --json -- embed run --dataset images
launch kuberay {JOB}
launch vms --cloud aws --region us-west-2 --machine m7i.large --disk-image ami-0123abcd {JOB}
store history
store rename-class lens ring --dry-run
store splits --out splits.csv
store splits --from splits.csv
store drop --head sweep --dry-run
store import vectors.npy --store imported.store
store merge imported.store --prefix new/ --store twin.store
heads audit --features small
heads selection probe --positive lens
heads bundle probe
store label objects.csv --grader ann
store consensus --dry-run
analyze cluster --features small
analyze pick --features small
"""


# These JSON objects have fixed keys, which are pinned too.
FIXED = {
    "adaptation",
    "estimate",
    "training",
    "plan",
    "advice",
    "uncertainty",
    "cascade",
    "mcnemar",
    "metrics",
    "completeness",
}
# These hold a similar object for each class, metric or feature set. The first one's keys are pinned.
BY_NAME = {"features", "intervals", "per_class", "kinds", "missing", "metrics"}


def keys(value, prefix=""):
    """Yield the keys of a JSON object, of the pinned objects in it, and of the first row of each table."""
    for key, inner in value.items():
        yield prefix + key
        if isinstance(inner, list) and inner and isinstance(inner[0], dict):
            yield from (f"{prefix}{key}[].{name}" for name in inner[0])
        elif isinstance(inner, dict) and inner:
            first = next(iter(inner.values()))
            if key in BY_NAME and isinstance(first, dict):
                yield from (f"{prefix}{key}.*.{name}" for name in first)
            if key in FIXED:
                yield from keys(inner, f"{prefix}{key}.")


def test_json_keys_and_the_columns_of_tables(released, run, monkeypatch):
    monkeypatch.setattr(serving.Viewer, "wait", serving.Viewer.close)
    np.save("vectors.npy", np.eye(4))
    skyembed.embed(
        np.array([picture(seed=n) for n in range(8)]),
        like="images.store/features.zarr/small",
        backbone="small",
        store="strange.store",
    )
    skyembed.embed(write_classes(Path("many"), 17), backbone="small", size=32, store="many.store")
    skyembed.import_vectors("vectors.npy", store="twin.store")
    monkeypatch.setenv("SKYEMBED_STORE", "images.store")
    found = {}
    for line in LINES.strip().splitlines():
        words = line.split()
        if "--json" not in line:
            words.append("--json")
        command = " ".join(words[:2])
        reply = run(*words).json
        found.setdefault(command, {}).update(dict.fromkeys(keys(reply)))
    for function in (skyembed.novelty, skyembed.rank, skyembed.duplicates):
        found[f"the table of {function.__name__}"] = function(features="small").columns
    assert_pinned("json", {name: list(words) for name, words in found.items()})


@pytest.mark.slow
def test_json_keys_of_what_starts_ray(run):
    assert_pinned("json-on-ray", {"launch check": list(keys(run("launch", "check", "--json").json))})
