"""`embed`: bring a store's features up to date with its dataset."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from cluster.connection import connect
from embedder.inference.additions import Additions
from embedder.inference.placement import choose_placement
from embedder.inference.recipes import ModelRequest, posed_size_for, specs_of, with_finetuned_backbone
from embedder.models.names import Weights
from embedder.run.adapting import check_not_imported
from embedder.run.locating import locate_store_and_dataset, only_feature_set
from embedder.run.parts import ShardSelection
from embedder.run.result import EmbedResult, combine_results
from embedder.run.settings import RunSettings
from embedder.run.update import update_feature_set
from embedder.sources.options import SourceOptions, source_options
from store.disk.layout import locate_store
from store.features.recipe import INT8
from store.features.spec import FeatureSpec
from store.features.stored import FeatureSet
from store.messages.errors import UserError
from store.options.signatures import with_options
from store.options.types import Location
from store.options.values import split_commas

__all__ = ["embed"]


@with_options
def embed(
    dataset: Any = None,
    *,
    backbone: Weights = None,
    store: Location | None = None,
    name: str | None = None,
    like: Location | None = None,
    size: int | None = None,
    crop: float | None = None,
    layers: str | int | Sequence[int] | None = None,
    pools: str | Sequence[str] | None = None,
    views: int | None = None,
    all_bands: bool = False,
    measure: bool = False,
    adapt: bool = False,
    fast: bool = False,
    labelled_only: bool = False,
    renew: bool = False,
    thumbnails: bool = False,
    device: str = "auto",
    precision: str = "auto",
    batch_size: int | None = None,
    compile: bool | None = None,
    workers: int | None = None,
    ray: str | None = None,
    part: str | None = None,
    dry_run: bool = False,
    **source: Unpack[SourceOptions],
) -> EmbedResult:
    """Run a backbone over a dataset's images, and save their feature vectors in a store.

    Only the objects that are new, have changed or failed last time are embedded, so calling it again updates
    the store or resumes an interrupted run. A setting of the recipe that is not given comes from `like`, or
    else from the feature set `name` if that exists, or else from the defaults.

    Parameters
    ----------
    dataset : str or path or array or list, optional
        The images: a folder, file, glob or pattern, a name that ``embed datasets`` lists, a cutout service
        such as "legacy:ls-dr10", or images in memory.
        By default it is the dataset that the store was made from.
    backbone : str or path or torch.nn.Module, optional
        The network: a name that ``embed backbones`` lists, any timm name, a folder of weights, a fine-tuned
        head, the result of `distil`, or your own module.
        The default is 'dinov2', which is DINOv2 ViT-B/14.
    store : str or path, optional
        The store, which is created if need be. By default it is the one in ``SKYEMBED_STORE``, or else
        ``DATASET.store``, which for a service is named after the catalogue.
        Without a `dataset`, it is the only ``*.store`` in the working folder.
    name : str, optional
        The name of the feature set. By default the set that already has this recipe is updated, or a new one
        is named after the backbone.
    like : str or path, optional
        A store or a head whose recipe is copied, so that the new vectors can be compared with its own. If a
        head uses several feature sets, all of them are made.
    size : int, optional
        The side, in pixels, to which each image is resized. The default is 224, 112 with `adapt`, or 70 with
        `fast`.
    crop : float, optional
        The fraction of each image's width to keep, about its centre. The default is 1.0.
    layers : str or int or list of int, optional
        The layers whose outputs are saved, counted from 1, as in "3,6,9,12". By default they are four evenly
        spaced blocks of a transformer, or the last four stages of a hierarchical network.
    pools : str or list of str, optional
        How each layer's patches become one vector: any of 'cls', 'mean', 'wide', 'core', 'clip' and 'output'.
        By default every pool that the backbone has is saved, except 'output'.
    views : int, optional
        Average the features over 1, 2, 4 or 8 flips and quarter turns of each image. The default is 1.
    all_bands : bool, default False
        Show the backbone every band, in overlapping groups of three, and not their averages in one picture.
        Science, reference and difference images are each shown by themselves.
    measure : bool, default False
        Also save each object's fluxes, colours, size and shape, in columns whose names start with ``img_``.
        Heads and searches then use them. If this, `all_bands` or `adapt` adds a feature set beside others,
        the new one becomes the store's default.
    adapt : bool, default False
        First learn from up to 1,000 of the images, without their labels, what tells objects apart. Then also
        show the backbone each object turned level and cropped to its size, and save an `adapted` column,
        which heads and searches use. It needs at least 50 objects.
    fast : bool, default False
        Show the backbone one small picture of each object, turned level and cropped to its size, and stop
        after about half of its blocks. For objects that are centred in their cutouts, that is about as
        accurate as the default, and many times as fast. The default `backbone` is then 'dinov2-small'.
    labelled_only : bool, default False
        Embed only the objects that have a label, and leave the others pending for a later run.
    renew : bool, default False
        Embed again the images that an earlier version of skyembed read differently. Without it, they keep
        their vectors, and a warning names them.
    thumbnails : bool, default False
        For images in memory: keep a picture of each, up to 256 pixels wide, for the viewer, contact sheets
        and reports. Later calls keep them up to date. A store that is made from files reads those instead.
    device : str, default 'auto'
        'cpu', 'cuda', 'cuda:N' or 'mps'. 'auto' takes CUDA if it is available, else MPS, else the CPU.
    precision : str, default 'auto'
        'fp32', 'bf16' or 'fp16', or 'auto' to suit the device. On CPUs it can also be 'int8', which changes
        the vectors enough to be part of the recipe.
    batch_size : int, optional
        Pictures per batch. The default suits the device, and it is halved when memory runs out.
    compile : bool, optional
        Whether to compile the backbone with ``torch.compile``. By default that is done for jobs of over ten
        minutes, where it saves time.
    workers : int, optional
        How many workers share the work. The default is one per GPU, or else one per machine. A single worker
        runs in this process, and several are Ray actors.
    ray : str, optional
        The address of a running Ray cluster to work on: 'HOST:PORT' or 'auto'.
    part : str, optional
        Do only one of N shares of the work, as in "3/10". The calls for the other shares can run at the same
        time, and need no Ray.
    dry_run : bool, default False
        Write nothing, and only estimate the time and disk space from a short trial. The estimate also
        compares the rates with and without `fast`.

    Returns
    -------
    EmbedResult
        How many objects were embedded, were reused and failed. It can be passed wherever a store is wanted.

    Examples
    --------
    The dataset "demo" is a small set of simulated galaxies and lenses. The other functions' examples use the
    store that is made here.

    >>> result = skyembed.embed("demo", backbone="dinov2-small", size=112, store="demo.store")
    >>> result.features
    'dinov2-small'
    >>> result.objects, result.failed
    (360, 0)
    """
    started = time.perf_counter()
    options = source_options(**source)
    if batch_size is not None and batch_size < 1:
        raise UserError(f"--batch-size must be at least 1, not {batch_size}.")
    selection = ShardSelection.parse(part)
    request = ModelRequest(backbone, size, crop, views, _parse_layers(layers), split_commas(pools), fast=fast)
    if precision.lower() == INT8:
        # int8 belongs to the recipe. What is not quantised still runs in the device's best precision.
        request = replace(request, quantisation=INT8)
        precision = "auto"
    additions = Additions(all_bands, measure, adapt)
    stored_spec = None
    if dataset is None and name is None and like is None and request == ModelRequest():
        name = only_feature_set(store)
        if name and additions:  # They make another recipe, so the stored one is copied and not updated.
            stored_spec = FeatureSet(locate_store(store), name).spec
            name = None
            if adapt and not stored_spec.has_posed_views:
                check_not_imported(stored_spec)
                stored_spec = stored_spec.with_adaptation(None)
                request = ModelRequest(size=posed_size_for(stored_spec))
    root, dataset, options = locate_store_and_dataset(store, dataset, options)
    request = with_finetuned_backbone(request, root)

    specs_to_copy: Sequence[FeatureSpec | None] = specs_of(like, root) if like else [stored_spec]
    if len(specs_to_copy) > 1 and (name or request != ModelRequest()):
        raise UserError(
            f"{like} needs {len(specs_to_copy)} feature sets. Give --like without --name, "
            "--precision int8 or a model's flags."
        )
    with connect(ray) as cluster:
        hardware, placed_workers = choose_placement(cluster, workers, device, precision)
        if request.quantisation and hardware.kind != "cpu":
            raise UserError("--precision int8 is faster on CPUs only. Leave it out, or give --device cpu.")
        settings = RunSettings(
            additions=additions,
            hardware=replace(hardware, batch_size=batch_size, compile=compile),
            workers=placed_workers,
            part=selection,
            labelled_only=labelled_only,
            renew=renew,
            thumbnails=thumbnails,
            dry_run=dry_run,
            float_precision_given=precision.lower() != "auto",
        )
        results = [
            update_feature_set(root, dataset, options, name, request, spec, settings)
            for spec in specs_to_copy
        ]
    return combine_results(results, seconds=round(time.perf_counter() - started, 2))


def _parse_layers(layers: str | int | Sequence[int] | None) -> list[int] | None:
    """Return the layer numbers as a list, or None if there are none."""
    words = split_commas(layers)
    if not words:
        return None
    if not all(word.isdecimal() for word in words):
        raise UserError(f"--layers takes numbers, as in 3,6,9,12, and not {layers}.")
    return [int(word) for word in words]
