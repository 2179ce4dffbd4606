"""`embed distil`: train a small backbone to give a feature set's vectors."""

import shlex
from dataclasses import asdict
from typing import Annotated, Any

import typer

from embedder.commands.flags import DeviceFlag
from store.messages.printing import print_json
from store.options.flags import FeaturesFlag, JsonFlag, RayFlag, StoreFlag

__all__ = ["command"]


def _option(text: str, default: str) -> Any:
    return typer.Option(help=text, show_default=default)


def command(
    name: Annotated[str, typer.Option(help="The folder to write, which --backbone then takes.")],
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    columns: Annotated[
        str | None, _option("The columns to imitate.", "each layer's core, and adapted")
    ] = None,
    student: Annotated[str | None, _option("The timm model that the student starts as.", "resnet18")] = None,
    size: Annotated[int | None, _option("Side of the student's pictures, in pixels.", "64")] = None,
    crop: Annotated[float | None, _option("Share of the width that it sees.", "0.7 of the teacher's")] = None,
    sample: Annotated[int | None, _option("The most objects to use.", "20000")] = None,
    epochs: Annotated[int | None, _option("How often it sees each picture.", "10, or more for few")] = None,
    device: DeviceFlag = "auto",
    precision: Annotated[str, typer.Option(help="auto, fp32, bf16 or fp16.")] = "auto",
    workers: Annotated[int | None, _option("Ray Train workers.", "this process alone")] = None,
    ray: RayFlag = None,
    json: JsonFlag = False,
) -> None:
    """Train a small, fast backbone to give a feature set's vectors. It needs no labels."""
    from embedder.distil import distil

    result = distil(
        name,
        store=store,
        features=features,
        columns=columns,
        student=student,
        size=size,
        crop=crop,
        sample=sample,
        epochs=epochs,
        device=device,
        precision=precision,
        workers=workers,
        ray=ray,
    )
    if json:
        return print_json(asdict(result))
    print(
        "Agreement on {objects:,} other objects: cosine {cosine:.3f}, R² {r2:.2f}, {neighbours:.0%} of ten "
        "neighbours, {rarest:.0%} of the rarest tenth".format(**result.agreement)
    )
    print("Columns:", ", ".join(f"{ours} for {theirs}" for ours, theirs in result.columns.items()))
    if result.teacher_rate:
        print(
            f"Speed: {result.student_rate:,.1f} objects/s, against the teacher's {result.teacher_rate:,.1f}"
        )
        pays = f"It pays past {result.break_even:,} objects." if result.break_even else "It saves no time."
        print(pays)
    print(f"Wrote {result.backbone}. Use it with `embed run --dataset … --backbone {shlex.quote(name)}`.")
