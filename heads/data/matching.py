"""Finding, in any store, the feature set that a head's recipe asks for."""

from upath import UPath

from store.features.spec import FeatureSpec
from store.features.stored import FeatureSet, feature_names, open_features
from store.messages.errors import UserError, list_names

__all__ = ["matching_features"]


def matching_features(
    root: UPath,
    spec: FeatureSpec,
    called: str,
    owner: str,
    among: list[str] | None = None,
    device: str = "auto",
) -> FeatureSet:
    """The set nearest to `spec`, which `owner` knows as `called`, `among` those named or else all.

    A head's own backbone reads the images on `device`, unless the store has its features.
    """

    def likeness(features: FeatureSet) -> tuple[bool, ...]:
        recipe, has_columns = features.spec.recipe, spec.columns.items() <= features.widths.items()
        return recipe.model == spec.recipe.model, has_columns, recipe == spec.recipe, features.name == called

    names: list[str] | list[None] = among or feature_names(root) or [None]
    features = max((open_features(root, name) for name in names), key=likeness)
    if spec.live and not all(likeness(features)[:2]):
        from embedder.inference.computed_features import ComputedFeatures

        features = ComputedFeatures.in_store(root, spec, called, device)
    spec.recipe.check_fits(features.spec.recipe, owner, f"the feature set {features.name} of {root}")
    if missing := [column for column in spec.columns if column not in features.widths]:
        raise UserError(
            f"{owner} needs the columns {list_names(missing)}, which {features.name} of {root} lacks. "
            "Make them with `embed run --like HEAD_OR_STORE`."
        )
    return features
