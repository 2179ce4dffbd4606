"""Zip and tar archives of image files, and the tar shards of a WebDataset."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from embedder.images.pixels import Pixels
from embedder.sources.base import PROBLEM, Source, SourceKind
from embedder.sources.container_files import container_stamps, find_containers, with_sides_from_names
from embedder.sources.containers.describing import described
from embedder.sources.containers.members import PLACE, Members, list_members
from embedder.sources.containers.webdataset import CLASS_COLUMN, KEY, samples_of
from embedder.sources.cutout_sizes import CutoutSizes, place_stamps, position_of
from embedder.sources.files.catalogued import join_to_files, match_files
from embedder.sources.files.decoding import FileDecoder
from embedder.sources.files.folders import check_unique_files, with_folder_labels
from embedder.sources.files.listing import Listing
from embedder.sources.files.source import check_no_column_is_named
from embedder.sources.options import SourceOptions, column_names
from embedder.sources.storage import Root
from store.messages.errors import UserError
from store.objects.catalogs.catalog import read_catalog
from store.objects.file_names import ARCHIVE_SUFFIX, IMAGE_SUFFIX, without_suffix
from store.objects.sides import FIXED_SPLIT, as_sides

__all__ = ["ARCHIVES"]

_FILE = pl.concat_str("_archive", "member", separator="/")


@dataclass(frozen=True)
class _ArchiveReader:
    """Reads each object from its member. `cutout_columns` say where its cutout lies in that, if anywhere."""

    root: Root
    members: Members
    decoder: FileDecoder
    sizes: CutoutSizes
    cutout_columns: tuple[str, ...] = ()
    is_remote = False  # Even for a URL: one thread fetches a whole block, so more would not help.

    @property
    def columns(self) -> tuple[str, ...]:
        return ("file", *PLACE, *self.cutout_columns)

    def stamps(self, objects: pl.DataFrame) -> pl.DataFrame:
        places = objects["_offset"].fill_null(0) + place_stamps(objects, self.cutout_columns)
        return container_stamps(self.root, objects["_archive"], places)

    def read(self, location: dict[str, Any]) -> Pixels:
        content = self.members.content(location)
        return self.decoder.decode(content, self.sizes.sides(location), position_of(location))


def _open(path: str, options: SourceOptions) -> Source | None:
    """List the images in archives, or return None for a dataset of another kind."""
    found = find_containers(path, ARCHIVE_SUFFIX)
    if found is None:
        return None
    root, archives = found
    # A member that has been appended again replaces the earlier one.
    members = pl.concat(list_members(root, archive) for archive in archives)
    members = members.unique(["_archive", "member"], keep="last", maintain_order=True)
    images = members.filter(pl.col("member").str.contains(IMAGE_SUFFIX.pattern))
    if images.is_empty():
        raise UserError(f"There are no JPEG, PNG, TIFF, WebP, FITS or .npy files in {path}.")
    reader = _ArchiveReader(
        root, Members(root), FileDecoder.from_options(options), CutoutSizes.from_options(options)
    )
    is_tar = members["_method"].is_null().all()
    if is_tar and (samples := samples_of(members, str(options["hdu"] or "") or None)):
        return _webdataset(path, reader, *samples, options)
    return _packed_folder(path, reader, images, options)


def _unique_ids(names: pl.Series, archives: pl.Series) -> pl.Series:
    """Return the names, each after the name of its archive if several archives have one of them."""
    if names.is_unique().all() or archives.n_unique() == 1:
        return names
    return archives.str.replace(ARCHIVE_SUFFIX.pattern, "/") + names


def _webdataset(
    path: str, reader: _ArchiveReader, samples: pl.DataFrame, stored: pl.DataFrame, options: SourceOptions
) -> Source:
    if reader.sizes.columns:
        raise UserError("For a WebDataset, --cutout takes one size, and no column.")
    if options["hdu"] in samples["field"].drop_nulls().unique().to_list():
        reader = replace(reader, decoder=replace(reader.decoder, hdus=()))
    problem = pl.when(pl.col("member").is_null()).then(pl.lit("its sample has no image"))
    ids = _unique_ids(samples[KEY], samples["_archive"])
    objects = samples.select(ids.alias("id"), _FILE.alias("file"), *PLACE, problem.alias(PROBLEM))
    source = described(
        Source(path, objects, reader, reader.root, named_by_location=True, may_be_mixed=True),
        stored,
        options,
        containers=samples["_archive"],
        names=samples["member"],
        label_column=CLASS_COLUMN if CLASS_COLUMN in stored else None,
    )
    source = replace(source, notes=["The archives are read as a WebDataset", *source.notes])
    if "label" in source.objects:
        return source
    keys = _unwrapped(_without_own_folder(samples.with_columns(member=KEY)), samples["_archive"])
    from_folders = with_folder_labels(keys.to_frame("file")).drop(
        "file", *source.objects.columns, strict=False
    )
    return replace(source, objects=source.objects.hstack(from_folders), folder_labels=True)


def _packed_folder(path: str, reader: _ArchiveReader, images: pl.DataFrame, options: SourceOptions) -> Source:
    """List archives as the folder that they would unpack to."""
    inside = _without_own_folder(images)
    ids = pl.Series([without_suffix(name) for name in inside], dtype=pl.String)
    archives = images["_archive"]
    files = pl.DataFrame({"id": _unique_ids(ids, archives), "file": _unwrapped(inside, archives)})
    files = with_folder_labels(files)
    files = files.with_columns(images.select(_FILE.alias("file"), *PLACE))
    if FIXED_SPLIT not in files:
        files = with_sides_from_names(files, archives)
    source = Source(
        path, files, reader, reader.root, named_by_location=True, folder_labels=True, may_be_mixed=True
    )
    if options["catalog"] is None:
        check_no_column_is_named(options, reader.sizes)
        check_unique_files(files)
        return source

    sizes, catalog = reader.sizes.resolved_in(read_catalog(options["catalog"], column_names(options)))
    # A catalogue names a member by its path inside the archive, which it may begin with the archive's name.
    listing = Listing(reader.root, files)
    unpacked = Listing(reader.root, files.with_columns(file=inside))
    indices = match_files(catalog, unpacked).fill_null(match_files(catalog, listing))
    objects, notes = join_to_files(catalog, listing, indices)
    position = ("ra", "dec") if sizes.rule and "ra" in objects else ()
    return replace(
        source,
        objects=objects,
        reader=replace(reader, sizes=sizes, cutout_columns=(*position, *sizes.columns)),
        notes=[catalog.note, *notes],
        catalog=catalog,
        named_by_location="id" not in catalog.table,
        folder_labels=catalog.found.label is None,
    )


def _without_own_folder(images: pl.DataFrame) -> pl.Series:
    """Return the members' paths, in which those of `cutouts.zip` lose their `cutouts/`.

    Among several archives, one whose folder has no subfolders keeps it, since that is its class.
    """
    member = pl.col("member")
    folder = pl.col("_archive").str.replace(r"^.*/", "").str.replace(ARCHIVE_SUFFIX.pattern, "/")
    is_wrapped = member.str.starts_with(folder).all().over("_archive")
    is_no_class = (pl.col("_archive").n_unique() == 1) | _has_subfolders(member).over("_archive")
    inside = pl.when(is_wrapped & is_no_class).then(member.str.strip_prefix(folder)).otherwise(member)
    return images.select(inside).to_series()


def _unwrapped(paths: pl.Series, archives: pl.Series) -> pl.Series:
    """Return paths without the folders that hold a whole archive, unless they are a class or a side.

    Each archive is judged alone, so that adding one does not change the classes of another.
    """
    path, outermost = pl.col("path"), pl.col("outermost")
    holds_all = outermost.is_not_null().all() & (outermost.n_unique() == 1) & _has_subfolders(path)
    while True:
        folders = paths.str.extract(r"^([^/]+)/")
        table = pl.DataFrame({"archive": archives, "path": paths, "outermost": folders})
        is_wrapped = table.select(holds_all.over("archive")).to_series() & as_sides(folders).is_null()
        if not is_wrapped.any():
            return paths
        paths = paths.str.replace(r"^[^/]+/", "").zip_with(is_wrapped, paths)


def _has_subfolders(paths: pl.Expr) -> pl.Expr:
    return (paths.str.count_matches("/") > 1).any()


ARCHIVES = SourceKind(_open)
