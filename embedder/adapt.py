"""`adapt`: improve features that are already stored, from a sample of their images."""

import time

import numpy as np
import polars as pl

from cluster.connection import connect
from embedder.adaptation.maps import imitating_map
from embedder.inference.adaptations import DEFAULT_SAMPLE, new_adaptation
from embedder.inference.pipeline import EmbeddingJob
from embedder.inference.placement import Placement, choose_placement
from embedder.inference.recipes import ModelRequest, build_network, posed_size_for
from embedder.run.adapting import (
    LEAST_OBJECTS,
    adaptation_summary,
    check_enough_objects,
    check_not_imported,
    choose_sample,
    learn_from_posed_views,
)
from embedder.run.dispatch import require_images
from embedder.run.naming import choose_name
from embedder.run.result import EmbedResult
from embedder.sources.stored import check_has_images, stored_subset
from store.disk.files import locked
from store.disk.layout import check_name, locate_store
from store.features.adaptation import Adaptation
from store.features.copying import copy_rows, records_to_copy
from store.features.spec import split_columns
from store.features.stored import FeatureSet, create_features, feature_names, make_default, open_features
from store.messages.errors import UserError, check_range
from store.messages.log import log
from store.messages.progress import progress
from store.objects.table import indices_of, read_objects
from store.options.types import Location

__all__ = ["adapt"]

_MOST_SAMPLED = 5000
_SHARE_THAT_FLATTERS = 0.25  # Objects in the sample are imitated better than others.


def adapt(
    *,
    store: Location | None = None,
    features: str | None = None,
    sample: int | None = None,
    name: str | None = None,
    device: str = "auto",
    workers: int | None = None,
    ray: str | None = None,
) -> EmbedResult:
    """Improve stored features, by learning from a sample of their images. No label is used.

    The result is a new feature set, which becomes the store's default. It has the old columns, and an
    `adapted` one that is computed from them. The old feature set and its heads stay as they are. Embedding
    again with ``embed(adapt=True)`` gains about twice as much, but reads every image.

    Parameters
    ----------
    store : str or path, optional
        The store. By default it is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working
        folder.
    features : str, optional
        The feature set to improve, which need not be named if the store has only one or a default.
    sample : int, optional
        How many images to read and learn from, from 50 to 5,000. The default is 1,000.
    name : str, optional
        The name of the new feature set. By default it is made from the backbone's.
    device : str, default 'auto'
        'cpu', 'cuda', 'cuda:N' or 'mps'. 'auto' takes CUDA if it is available, else MPS, else the CPU.
    workers : int, optional
        How many workers embed the sample. The default is one per GPU, or else one per machine.
    ray : str, optional
        The address of a running Ray cluster to work on: 'HOST:PORT' or 'auto'.

    Returns
    -------
    EmbedResult
        `embedded` counts the objects that this call adapted, and `adaptation` says what was gained.

    Examples
    --------
    >>> small = skyembed.embed("demo", backbone="dinov2-small", size=28, store="small.store")
    >>> result = skyembed.adapt(store=small, sample=60)
    >>> result.features, result.adaptation["objects"]
    ('dinov2-small-adapted', 60)
    """
    started = time.perf_counter()
    if sample is not None:
        check_range("--sample", sample, LEAST_OBJECTS, _MOST_SAMPLED)
    root = locate_store(store)
    source = open_features(root, features)
    earlier = source.spec.adaptation
    if earlier and earlier.is_posed and (sample or name):
        raise UserError(f"{source.name} was embedded with --adapt, which gains more. Leave it as it is.")
    if earlier and sample is None and name is None:
        log.info("%s is adapted already.", source.name)
        target = source
        stored = (FeatureSet(root, other) for other in feature_names(root))
        source = next((other for other in stored if target.spec.is_adapted_copy_of(other.spec)), target)
    else:
        with connect(ray) as cluster:
            placement = choose_placement(cluster, workers, device, "auto")
            target = _adapted_copy(source, name, sample or DEFAULT_SAMPLE, placement)
    copied = _fill(source, target)
    objects = len(read_objects(root, []))
    done = len(target.done())
    _warn_of_limits(target, done, objects)
    make_default(root, target.name)
    log.info("Commands now use %s, unless --features names another of the store's feature sets.", target.name)
    return EmbedResult(
        store=str(root),
        features=target.name,
        objects=objects,
        embedded=copied,
        reused=done - copied,
        failed=0,
        adaptation=adaptation_summary(target),
        seconds=round(time.perf_counter() - started, 2),
        failures=[],
    )


def _adapted_copy(source: FeatureSet, name: str | None, sample: int, placement: Placement) -> FeatureSet:
    """Return the adapted copy of a feature set. If there is none, learn its map and create it empty."""
    root = source.root
    check_not_imported(source.spec)
    check_has_images(source, "Adapting")
    wanted = new_adaptation(source.spec, posed=False, sample=sample)
    with locked(root, "adapting"):
        name = choose_name(
            root, name and check_name(name), source.spec.with_adaptation(wanted), same_search=True
        )
        if name in feature_names(root):
            return FeatureSet(root, name)
        spec = source.spec.with_adaptation(_learn(source, wanted, placement))
        return create_features(root, name, spec, source.rows, source.trained_on())


def _learn(source: FeatureSet, wanted: Adaptation, placement: Placement) -> Adaptation:
    """Adapt to posed views of a sample, and then learn to imitate the result from the stored columns."""
    hardware, workers = placement
    ids = read_objects(source.root, []).select("id")
    embedded = ids[source.done_rows()]
    check_enough_objects(len(embedded), f"{source.name} has")
    sample = choose_sample(stored_subset(source, embedded), wanted.sample)
    require_images(workers.cluster, sample.source)

    plain = source.spec.with_adaptation(None)
    spec, network = build_network(ModelRequest(size=posed_size_for(plain)), plain.recipe.rendering, plain)
    spec = spec.with_adaptation(new_adaptation(spec, posed=True))
    job = EmbeddingJob(sample.source.reader, spec, network, hardware, expected_pictures=0, max_batch_size=1)
    _, sample_ids, targets = learn_from_posed_views(job, sample, workers)

    rows = indices_of(sample_ids, ids["id"]).to_numpy().astype(np.int64)
    found, joined = source.read(wanted.inputs, rows)
    columns = split_columns(joined, {name: source.widths[name] for name in wanted.inputs})
    order = np.argsort(rows)
    targets = targets[order][np.isin(rows[order], found)]
    return wanted.learned(*imitating_map(wanted.input_vectors(columns), targets), len(found))


def _warn_of_limits(features: FeatureSet, done: int, objects: int) -> None:
    """Warn if an adapted copy lacks objects, or if much of it was in the sample, which flatters scores."""
    if lacking := objects - done:
        log.warning(
            "%s object(s) have no vector to adapt. Run `%s`.", f"{lacking:,}", features.resume_command()
        )
    adaptation = features.spec.adaptation
    if adaptation and not adaptation.is_posed and adaptation.objects > _SHARE_THAT_FLATTERS * done:
        log.warning(
            "The sample is much of the store, so scores here will be higher than on new images. For a store "
            "of this size, `embed run --adapt` costs little more, gains more, and has no such bias."
        )


def _fill(source: FeatureSet, target: FeatureSet) -> int:
    """Copy the rows that `target` lacks, with their adapted columns, and return how many there were."""
    target.grow(source.rows)
    records = records_to_copy(source).with_columns(row=pl.col("source_row"))
    records = records.join(target.done(), on="row", how="anti")
    with progress("Applying", len(records)) as advance:
        for count in copy_rows(source, target, records):
            advance(count)
    return len(records)
