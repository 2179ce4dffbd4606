"""The `heads` command."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from embedder.options import BackboneFlag, DeviceFlag, with_source_flags
from heads.options import with_classifier_flags, with_fit_flags, with_uegmc_flags
from heads.printing import print_fit
from heads.tuning.options import with_plan_flags, with_resource_flags
from store.console import (
    App,
    FeaturesFlag,
    JsonFlag,
    OutFlag,
    RayFlag,
    StoreFlag,
    commas,
    given,
    print_json,
    print_table,
)

__all__ = ["app"]

app = App("Fit calibrated heads on stored features, compare them, and apply them.")

_ROWS_SHOWN = 20


StoresFlag = Annotated[
    list[str] | None,
    typer.Option(help="The store. Repeat it to pool several.", show_default="the only *.store here"),
]
WorkersFlag = Annotated[
    int | None,
    typer.Option(
        help="Ray Train workers that share each batch.",
        show_default="1; with --ray, all",
        rich_help_panel="Speed",
    ),
]


def _report(result: Any, json: bool) -> None:
    return print_json(asdict(result)) if json else print_fit(result)


def _each(values: list[str] | None) -> list[str] | None:
    return commas(",".join(values)) if values else None


@app.command()
@with_uegmc_flags
@with_fit_flags
def fit(
    kind: Annotated[
        str, typer.Argument(help="probe, mlp, knn, ensemble, regressor, zeroshot or uegmc.")
    ] = "probe",
    store: StoresFlag = None,
    features: Annotated[
        list[str] | None,
        typer.Option(help="The feature set. Repeat it to join several.", show_default="the only one"),
    ] = None,
    columns: Annotated[
        str | None, typer.Option(help="As in 12.cls,12.core.", show_default="the best pool, at all depths")
    ] = None,
    members: Annotated[
        str | None, typer.Option(help="An ensemble's kinds or saved heads, as in probe,mlp.")
    ] = None,
    harden: Annotated[
        bool, typer.Option("--harden", help="Also learn from degraded copies of the images.")
    ] = False,
    copies: Annotated[
        int | None, typer.Option(help="How many of each, for --harden.", show_default="3")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The head's name.", show_default="its kind")] = None,
    json: JsonFlag = False,
    **options: Any,
) -> None:
    """Fit a head on the store's labels, score it on held-out objects, and save it."""
    from heads.fitting import fit

    result = fit(
        kind,
        store=store,
        features=_each(features),
        columns=columns,
        members=members,
        harden=harden,
        copies=copies,
        name=name,
        **options,
    )
    _report(result, json)


@app.command()
@with_resource_flags
@with_plan_flags
@with_fit_flags
def sweep(
    config: Annotated[str | None, typer.Argument(help="A TOML file whose keys are these flags.")] = None,
    store: StoresFlag = None,
    kinds: Annotated[
        str | None, typer.Option(help="As in probe,mlp,knn; or finetune.", show_default="probe")
    ] = None,
    features: Annotated[
        list[str] | None, typer.Option(help="Feature sets to try.", show_default="all")
    ] = None,
    columns: Annotated[
        list[str] | None, typer.Option(help="Columns to try together. Repeatable.", show_default="each pool")
    ] = None,
    join: Annotated[bool, typer.Option("--join", help="Also try all the feature sets joined.")] = False,
    workers: Annotated[int | None, typer.Option(help="Ray workers.", show_default="one per GPU")] = None,
    ray: RayFlag = None,
    name: Annotated[str | None, typer.Option(help="The winner's name.", show_default="sweep")] = None,
    json: JsonFlag = False,
    **options: Any,
) -> None:
    """Try many heads, let each split choose its own winner, and score the winners. It resumes."""
    from heads.sweeping import sweep

    result = sweep(
        config,
        store=store,
        kinds=kinds,
        features=_each(features),
        columns=columns,
        join=join,
        workers=workers,
        ray=ray,
        name=name,
        **options,
    )
    _report(result, json)


@app.command()
@with_resource_flags
@with_classifier_flags
@with_plan_flags
def finetune(
    store: StoresFlag = None,
    features: FeaturesFlag = None,
    columns: Annotated[
        str | None, typer.Option(help="What the head reads.", show_default="as the preset has it")
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option(help="Of the last block.", rich_help_panel="Fine-tuning")
    ] = None,
    budget: Annotated[str | None, typer.Option(help="Stop training after this long, as in 20m.")] = None,
    matrix: Annotated[bool, typer.Option("--matrix", help="Also train on each pooled store alone.")] = False,
    workers: WorkersFlag = None,
    ray: RayFlag = None,
    name: Annotated[str, typer.Option(help="The head's name.")] = "finetuned",
    json: JsonFlag = False,
    **options: Any,
) -> None:
    """Train a backbone's last blocks on the labelled images, starting from the probe. It resumes."""
    from heads.tuning.finetuning import finetune

    options |= {
        "columns": columns,
        "learning_rate": learning_rate,
        "budget": budget,
        "workers": workers,
        "ray": ray,
    }
    _report(finetune(store=store, features=features, matrix=matrix, name=name, **given(options)), json)


@app.command()
@with_resource_flags
@with_classifier_flags
def auto(
    target: Annotated[float, typer.Option(help="The validation score that is good enough.")] = 0.9,
    metric: Annotated[str, typer.Option(help="accuracy, balanced_accuracy, macro_f1 or auc.")] = "accuracy",
    budget: Annotated[str, typer.Option(help="About how long it may take.")] = "20m",
    store: StoresFlag = None,
    features: Annotated[
        list[str] | None, typer.Option(help="Feature sets to try.", show_default="all")
    ] = None,
    workers: WorkersFlag = None,
    ray: RayFlag = None,
    name: Annotated[str, typer.Option(help="The head's name.")] = "auto",
    json: JsonFlag = False,
    **options: Any,
) -> None:
    """Fit probes, and fine-tune only if they fall short of the target. It says what it decided, and why."""
    from heads.tuning.auto import auto

    options |= {"metric": metric, "budget": budget, "workers": workers, "ray": ray}
    _report(auto(target, store=store, features=_each(features), name=name, **given(options)), json)


@app.command("list")
def list_(
    store: StoreFlag = None,
    plot: Annotated[
        str | None, typer.Option(help="Draw fine-tuned heads' AUC against their cost: .png, .pdf or .svg.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Show the store's heads and their mean test scores."""
    from heads.comparison import list_heads

    heads = list_heads(store=store, plot=plot)
    if json:
        return print_json({"heads": heads})
    sound = [head for head in heads if "problem" not in head]
    scores = [
        name for name in ("accuracy", "auc", "ece", "r2") if any(name in head["metrics"] for head in sound)
    ]
    costs = ["parameters", "gflops"] * any("gflops" in head for head in sound)
    rows = [
        [
            h["name"],
            h["kind"],
            " + ".join(h["features"]),
            h["objects"],
            *map(h["metrics"].get, scores),
            *map(h.get, costs),
            h["fitted"][:19].replace("T", " "),
        ]
        for h in sound
    ]
    print_table(["head", "kind", "features", "objects", *scores, *costs, "fitted (UTC)"], rows)
    for head in heads:
        if "problem" in head:
            print(head["problem"])
    if plot:
        print(f"\nWrote {plot}")


@app.command()
def compare(
    heads: Annotated[list[str], typer.Argument(help="Two or more heads, by name or folder.")],
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Give paired differences between heads, and McNemar's test."""
    from heads.comparison import compare

    pairs = compare(*heads, store=store)
    if json:
        return print_json({"pairs": pairs})
    for pair in pairs:
        print(
            f"{pair['a']} minus {pair['b']}, on the test objects that they share in {pair['splits']} split(s)"
        )
        print_table(
            ["score", "mean", "std"],
            (
                (k, v["mean"], v["std"] if pair["splits"] > 1 else None)
                for k, v in pair["differences"].items()
            ),
        )
        if test := pair.get("mcnemar"):
            print(
                f"Of the first split's {pair['objects']:,}, only {pair['a']} is right for "
                f"{test['only_a_right']:,} "
                f"and only {pair['b']} for {test['only_b_right']:,}. McNemar's p = {test['p_value']:.3g}\n"
            )


@app.command()
@with_source_flags
def predict(
    head: Annotated[str, typer.Argument(help="A head's name in the store, or its folder.")],
    out: OutFlag = None,
    store: StoreFlag = None,
    features: Annotated[
        str | None, typer.Option(help="The feature set.", show_default="the one that fits")
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(help="Embed these images instead, and make no store.")
    ] = None,
    prior: Annotated[
        str | None, typer.Option(help="Correct probabilities to true shares, as in lens=0.001.")
    ] = None,
    cascade: Annotated[
        bool, typer.Option("--cascade", help="Let a fine-tuned head read only what its probe is unsure of.")
    ] = False,
    share: Annotated[
        float | None, typer.Option(help="About how much a cascade reads.", show_default="0.35")
    ] = None,
    sort: Annotated[str | None, typer.Option(help="Put the highest values of this column first.")] = None,
    ascending: Annotated[bool, typer.Option("--ascending", help="Put the lowest first.")] = False,
    top: Annotated[int | None, typer.Option(help="Keep this many rows.")] = None,
    unlabelled_only: Annotated[
        bool, typer.Option("--unlabelled-only", help="Leave out objects that have a label.")
    ] = False,
    keep: Annotated[str | None, typer.Option(help="Columns of the objects table to copy.")] = None,
    backbone: BackboneFlag = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
    **source: Any,
) -> None:
    """Write each object's class, calibrated probabilities, prediction set and strangeness."""
    from heads.cascade import ANSWERED_BY, cascade_scores
    from heads.prediction import predict

    table = predict(
        head,
        store=store,
        dataset=dataset,
        features=features,
        prior=prior,
        cascade=cascade,
        share=share,
        out=out,
        sort=sort,
        ascending=ascending,
        top=top,
        unlabelled_only=unlabelled_only,
        keep=commas(keep) or (),
        backbone=backbone,
        device=device,
        **source,
    )
    shown = table.head(top or _ROWS_SHOWN)
    if json:
        scores = {"cascade": cascade_scores(table)} if ANSWERED_BY in table and len(table) else {}
        return print_json(
            {"out": out, "objects": len(table), **scores, **({} if out else {"results": shown.to_dicts()})}
        )
    if out:
        return print(f"Wrote {len(table):,} predictions to {out}")
    names = [name for name in shown.columns if name == sort or not name.startswith("p_")]
    print_table(names, shown.select(names).rows())
    if len(shown) < len(table):
        print(f"\n{len(shown):,} of {len(table):,} rows. --out FILE writes them all.")
