"""What the columns mean that skyembed's own tables have."""

from collections.abc import Sequence

from store.disk.column_forms import Descriptions

__all__ = ["describe_all", "meaning"]

# Each column's description and, where they apply, its UCD and unit. A head describes its own outputs.
_MEANINGS: dict[str, tuple[str, ...]] = {
    "id": ("Identifier of the object", "meta.id;meta.main"),
    "ra": ("Right ascension", "pos.eq.ra;meta.main"),
    "dec": ("Declination", "pos.eq.dec;meta.main"),
    "label": ("The known class, if there is one", "src.class"),
    "mark": ("The yes or no that the object was marked with", "meta.code"),
    "cluster": ("Number of the object's cluster of look-alikes; 1 is the largest", "meta.code.member"),
    "typicality": ("Cosine similarity to the mean of the object's cluster", "stat.value"),
    "file": ("The image's file, within the dataset", "meta.id;meta.file"),
    "index": ("The image's place in its stack, counting from 0", "meta.record"),
    "padded": ("Whether the cutout crosses the edge of its image", "meta.code.qual"),
    "fixed_split": ("The set that the dataset itself puts the object in", "meta.code.member"),
    "state": ("Whether the embedding is done, failed or pending", "meta.code.status"),
    "reason": ("Why the row failed, or matched no object", "meta.note"),
    "outdated": ("Whether the image is now read differently than when it was embedded", "meta.code.qual"),
    "embedding": ("The search vector", ""),
    "split": ("Number of the split, counting from 0", "meta.id"),
    "side": ("Whether the object is in the train, val or test set", "meta.code.member"),
    "rank": ("Place in the ranking, counting from 1", "stat.rank"),
    "distance": ("Cosine distance between search vectors; lower is more alike", "stat.value"),
    "novelty": ("How unlike the other objects this one is; higher is rarer", "stat.value"),
    "score": ("How well the object suits the marks; higher is better", "stat.value"),
    "interest": ("How well the object suits the marks; higher is better", "stat.value"),
    "group": ("Number of the group of similar novelties that the object is in", "meta.code.member"),
    "repeats": ("Number of other objects that nearly repeat this one", "meta.number"),
    "repeat_of": ("The object that this one nearly repeats", "meta.id"),
    "neighbours": ("The ids of the nearest objects, joined by |", "meta.id"),
    "next": ("Whether it is proposed for marking next", "meta.code"),
    "other_id": ("Identifier of the pair's other object", "meta.id"),
    "other_label": ("The known class of the pair's other object", "src.class"),
    "evidence": ("Why the two objects are taken for duplicates", "meta.note"),
    "arcsec": ("Separation of the two objects", "pos.angDistance", "arcsec"),
    "conflicting_labels": ("Whether the two objects have different labels", "meta.code"),
    "straddles_split": ("Whether the two objects are on different sides of a split", "meta.code"),
}


def meaning(description: str, ucd: str = "", unit: str = "") -> dict[str, str]:
    """Return one column's entry in `Descriptions`."""
    entry = {"description": description, "ucd": ucd, "unit": unit}
    return {key: value for key, value in entry.items() if value}


def describe_all(columns: Sequence[str], given: Descriptions) -> Descriptions:
    """Return an entry with at least a description for each of the `columns`. What is `given` goes first."""
    described = {}
    for name in columns:
        usual = meaning(*_MEANINGS.get(name, (f"The catalogue's column {name.removesuffix('_catalog')}",)))
        is_other_column = "description" in given.get(name, {}) and name not in ("id", "ra", "dec", "label")
        described[name] = ({} if is_other_column else usual) | given.get(name, {})
        if name in ("ra", "dec"):
            described[name] |= {"unit": "deg", "ucd": usual["ucd"]}
    return described
