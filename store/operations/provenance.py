"""What a table that comes from a store says of how it was made."""

import hashlib
import json
from collections.abc import Mapping

import polars as pl
from upath import UPath

from store.disk.column_forms import Provenance
from store.features.spec import FeatureSpec
from store.objects.labels import read_labels

__all__ = ["recipe_provenance", "store_provenance", "table_hash"]


def table_hash(table: pl.DataFrame) -> str:
    """Return the SHA-256 of a table's sorted rows, as CSV without a header."""
    return hashlib.sha256(table.sort(pl.all()).write_csv(include_header=False).encode()).hexdigest()


def recipe_provenance(specs: Mapping[str, FeatureSpec]) -> Provenance:
    """Return the `recipe` of some feature sets as JSON, and the hashes of their backbones' `weights`."""
    recipes = {
        name: {key: value for key, value in spec.to_json().items() if key not in ("search", "encodings")}
        for name, spec in specs.items()
    }
    weights = dict.fromkeys(spec.recipe.model.weights for spec in specs.values())
    return {"recipe": json.dumps(recipes), "weights": " ".join(weights)} if specs else {}


def store_provenance(root: UPath, specs: Mapping[str, FeatureSpec]) -> Provenance:
    """Return what `recipe_provenance` does, and the hash of the store's `labels` as they are now."""
    return recipe_provenance(specs) | {"labels": table_hash(read_labels(root).select("id", "label"))}
