"""Opening a dataset by its name: a simulated demo, or a public one that is downloaded once."""

from dataclasses import replace

import polars as pl

from embedder.sources.base import Source, SourceKind
from embedder.sources.cache import cache_folder
from embedder.sources.files.source import file_source
from embedder.sources.options import SourceOptions
from embedder.sources.public.datasets import PUBLIC_DATASETS
from embedder.sources.public.demo import CATALOG, DEMOS, demo_folder
from embedder.sources.public.downloads import fetch_file
from embedder.sources.stacks.source import stack_source
from store.objects.sides import FIXED_SPLIT

__all__ = ["PUBLIC"]


def public_name(text: str) -> str | None:
    """Return the name of the dataset that a text names in any letter case, or None if it names none."""
    return text.lower() if text.lower() in PUBLIC_DATASETS else None


def open_public(name: str, options: SourceOptions) -> Source | None:
    """List a named dataset, after simulating or downloading it if it is not in the cache."""
    if name not in PUBLIC_DATASETS:
        return None
    if name in DEMOS:
        return _demo_source(name, options)
    dataset = PUBLIC_DATASETS[name]
    folder = cache_folder() / name
    files = [fetch_file(download, folder) for download in dataset.files]
    source = stack_source(str(files[0]), folder, [file.name for file in files], options)
    objects = source.objects
    if dataset.classes and options["catalog"] is None:
        class_names = {str(code): label for code, label in enumerate(dataset.classes)}
        objects = objects.with_columns(pl.col("label").replace(class_names)).drop("labels", strict=False)
    if dataset.sides:
        side_by_file = {file.name: side for file, side in zip(files, dataset.sides, strict=True)}
        objects = objects.with_columns(pl.col("file").replace_strict(side_by_file).alias(FIXED_SPLIT))
    return replace(source, objects=objects)


def _demo_source(name: str, options: SourceOptions) -> Source:
    """List a demo, with its own catalogue if it has one and the user gives no other."""
    folder = demo_folder(name)
    if options["catalog"] is None and (folder / CATALOG).exists():
        options = options.copy()
        options["catalog"] = str(folder / CATALOG)
    return file_source(str(folder), options)


PUBLIC = SourceKind(open_public, name_of=public_name)
