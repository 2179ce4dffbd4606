import numpy as np
import pytest

from heads.fitting.blending import blend_weights, blended
from heads.fitting.loading import load_training_data
from heads.fitting.request import FitRequest
from heads.fitting.selection import fit_candidates
from heads.fitting.trials import trials_of
from heads.kinds.base import Traits
from store.features.stored import open_features


def test_more_validation_objects_leave_fewer_probes_in_the_blend():
    assert blend_weights([0.5, 0.5 + np.log(2) / 10], 40) == pytest.approx([2 / 3, 1 / 3])
    assert blend_weights([0.5, 0.5 + np.log(2) / 10], 4000) == pytest.approx([1])


def test_a_blend_of_several_pools_gives_the_mean_of_their_logits(store):
    request = FitRequest.from_options(store, {}, Traits())
    features = open_features(request.roots[0])
    data = load_training_data(request, {features.name: features})
    trials = trials_of("probe", [features], None, {"c": [0.01, 0.1]})
    probes = [
        c.model for trial in trials for c in fit_candidates(trial, data.read(trial.inputs), data, "cpu", 0)
    ]
    model = blended(probes, np.full(len(probes), 1 / len(probes)), data)
    columns = data.columns(model.inputs)
    expected = np.mean([probe.apply_to_columns(columns) / probe.temperature for probe in probes], axis=0)
    assert model.apply_to_columns(columns) == pytest.approx(expected, abs=1e-3)
