"""`embed adapt`: improve stored features from a sample of their images."""

from dataclasses import asdict
from typing import Annotated

import typer

from embedder.commands.flags import DeviceFlag
from embedder.commands.shared import print_adaptation
from store.messages.printing import print_json
from store.options.flags import FeaturesFlag, JsonFlag, RayFlag, StoreFlag

__all__ = ["command"]


def command(
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    sample: Annotated[
        int | None, typer.Option(help="How many images to learn from.", show_default="1000")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The new feature set.", show_default="BACKBONE-adapted")
    ] = None,
    device: DeviceFlag = "auto",
    workers: Annotated[
        int | None, typer.Option(help="Ray actors; one runs in this process.", show_default="one per GPU")
    ] = None,
    ray: RayFlag = None,
    json: JsonFlag = False,
) -> None:
    """Improve stored features without labels, reading only a sample of the images."""
    from embedder.adapt import adapt

    result = adapt(
        store=store, features=features, sample=sample, name=name, device=device, workers=workers, ray=ray
    )
    if json:
        return print_json(asdict(result))
    print_adaptation(result.adaptation)
    print(
        f"{result.embedded:,} adapted and {result.reused:,} reused in {result.seconds:.1f} s. "
        f"Wrote {result.features} in {result.store}"
    )
