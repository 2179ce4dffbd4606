"""Probes on frozen backbones, which a fine-tuning starts from and is compared with."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from heads.data.labelled import LabelledData
from heads.fitting.request import FitRequest
from heads.fitting.selection import select_models
from heads.fitting.trials import check_settings, trials_of
from heads.kinds.base import FittedModel
from store.features.spec import FeatureSpec
from store.messages.log import log

__all__ = ["FrozenProbes"]


class FrozenProbes:
    """Fits each probe once, however many fine-tunings ask for it.

    `data` has one stored feature set. `with_computed` gives the same objects with other features, from a
    description of those and a name for them.
    """

    def __init__(
        self,
        request: FitRequest,
        data: LabelledData,
        with_computed: Callable[[FeatureSpec, str], LabelledData],
    ) -> None:
        self._request = request
        self._data = data
        self._with_computed = with_computed
        self._fitted: dict[str, tuple[LabelledData, FittedModel]] = {}

    def on_stored(self) -> FittedModel:
        """Return the probe on the stored features."""
        return self._fitted_once(None, None, plain=False)[1]

    def on_features(
        self, spec: FeatureSpec, columns: Sequence[str] | None
    ) -> tuple[LabelledData, FittedModel]:
        """Return the data that holds the features of `spec`, and a probe on their `columns` or best pools.

        A network is trained from this probe, so it reads no adapted column.
        """
        [stored] = self._data.features.values()
        same_model = spec.recipe.model == stored.spec.recipe.model
        is_stored = same_model and set(columns or ()) <= stored.widths.keys()
        return self._fitted_once(
            None if is_stored else spec, columns, plain=stored.spec.adaptation is not None
        )

    def _fitted_once(
        self, spec: FeatureSpec | None, columns: Sequence[str] | None, *, plain: bool
    ) -> tuple[LabelledData, FittedModel]:
        key = json.dumps([None if spec is None else spec.to_json(), columns, plain])
        if key not in self._fitted:
            data = self._data
            if spec is not None:
                log.info("The store has no such features, so the starting probe reads the labelled images.")
                data = self._with_computed(spec, Path(spec.recipe.model.backbone).name)
            settings = check_settings(self._request.settings, ["probe"])
            trials = trials_of("probe", list(data.features.values()), columns, settings, plain=plain)
            [[probe]] = select_models([trials], data, self._request.device)
            self._fitted[key] = data, probe
        return self._fitted[key]
