"""A feature set's description as a JSON file of its own, which `embed run --like` takes."""

import json

from upath import UPath

from store.disk.files import read_json
from store.features.spec import FeatureSpec
from store.messages.errors import UserError

__all__ = ["read_recipe_file", "recipe_files"]

_MAP_SUFFIX = ".safetensors"


def recipe_files(spec: FeatureSpec, stem: str) -> dict[str, bytes]:
    """Return the content of `STEM.json` by its name, and that of any adaptation's file beside it."""
    files = {f"{stem}.json": json.dumps(spec.to_json(), indent=2).encode()}
    if spec.adaptation:
        files[stem + _MAP_SUFFIX] = spec.adaptation.content()
    return files


def read_recipe_file(path: UPath) -> FeatureSpec:
    """Read a description that `recipe_files` gave."""
    try:
        spec = FeatureSpec.from_json(read_json(path))
    except (KeyError, TypeError) as error:
        raise UserError(
            f"{path} is not a recipe. Give --like one from a bundle, a store or a head."
        ) from error
    return spec.with_adaptation_at(path.absolute().with_suffix(_MAP_SUFFIX)) if spec.adaptation else spec
