import pytest


@pytest.fixture(scope="module", autouse=True)
def _small_deep_ensemble():
    """Train two networks and not five for UEGMC's deep-ensemble baseline, which takes most of such a fit."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("heads.uegmc.estimators.baselines._ENSEMBLE_SIZE", 2)
        yield
