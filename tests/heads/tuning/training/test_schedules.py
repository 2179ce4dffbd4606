import numpy as np
import pytest
import torch

from heads.tuning.options import AUGMENTATIONS
from heads.tuning.plans import PRESETS, parse_amount
from heads.tuning.training.augmentations import augmented
from heads.tuning.training.record_cache import RecordCache
from heads.tuning.training.schedules import batches_of, is_over, losses, peak_rate, rate_at
from store.messages.errors import UserError


def history(key, values):
    return [{key: value} for value in values]


def test_the_losses_match_a_worked_example():
    logits, y = torch.tensor([[0.8, 0.2]]).log(), torch.tensor([0])
    assert losses("cross-entropy", logits, y).item() == pytest.approx(-np.log(0.8))
    assert losses("focal", logits, y).item() == pytest.approx(-0.04 * np.log(0.8), rel=1e-5)
    assert losses("smoothed", logits, y).item() == pytest.approx(-0.95 * np.log(0.8) - 0.05 * np.log(0.2))


def test_gravit_cuts_its_rate_after_five_idle_epochs_and_stops_after_twenty():
    plan, idle = PRESETS["gravit"], lambda count: history("val_raw_loss", [2, 1, *[1.5] * count])
    assert [rate_at(plan, plan.learning_rate, idle(count), 0) for count in (4, 5, 9, 10)] == pytest.approx(
        [1e-4, 1e-5, 1e-5, 1e-6]
    )
    assert [is_over(plan, idle(count)) for count in (19, 20)] == [False, True]


def test_celestial_eye_has_two_stages_and_waits_only_in_the_second():
    plan, flat = PRESETS["celestial-eye"], lambda epochs: history("val_accuracy", [0.5] * (epochs + 1))
    assert [rate_at(plan, plan.learning_rate, flat(epochs), 0) for epochs in (0, 4, 5)] == [3e-4, 3e-4, 3e-5]
    assert [is_over(plan, flat(epochs)) for epochs in (9, 10)] == [False, True]
    assert [is_over(plan, history("val_accuracy", range(count))) for count in (25, 26)] == [False, True]


def test_the_default_rate_follows_the_size_of_the_weights_and_a_given_one_does_not():
    small, large = ([torch.full((4, 4), size), torch.ones(4)] for size in (0.015, 0.15))
    assert [peak_rate(PRESETS["default"], weights) for weights in (small, large)] == [6e-5, 6e-4]
    assert peak_rate(PRESETS["gravit"], large) == 1e-4


def test_balanced_sampling_draws_a_rare_class_as_often_as_a_common_one():
    rare = np.arange(2000) < 100
    drawn = np.concatenate(batches_of(PRESETS["default"], np.arange(2000), np.where(rare, 10, 10 / 19), 1))
    assert rare[drawn].mean() == pytest.approx(0.5, abs=0.04)
    assert sorted(np.concatenate(batches_of(PRESETS["default"], np.arange(99), None, 1))) == list(range(99))


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_an_augmentation_changes_pictures_and_repeats_under_its_seed(name):
    pictures, found = torch.randint(255, (6, 3, 32, 32), dtype=torch.uint8), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        found.append(augmented(name, pictures, np.arange(6), 0, seed))
    assert found[0].shape == pictures.shape
    assert torch.equal(found[0], found[1])
    assert torch.equal(found[0], found[2]) == (name == "none")


def test_amounts_are_read_as_people_type_them():
    assert [parse_amount("--budget", text) for text in ("90s", "20 min", "1h30m", "0", 5)] == [
        90,
        1200,
        5400,
        0,
        5,
    ]
    assert parse_amount("--cache", "1.5 GB") == 1.5e9
    for wrong in ("20", "-1m", "soon", ""):
        with pytest.raises(UserError, match="as in 90s"):
            parse_amount("--budget", wrong)


def test_a_shelf_gives_back_only_whole_records(tmp_path):
    cache = RecordCache(tmp_path / "cache", 4, 3)
    for slot in (1, 2, 3):
        cache.put(slot, bytes([slot] * 4))
    cache.path.write_bytes(cache.path.read_bytes()[:-1])
    assert [cache.get(slot) for slot in range(4)] == [None, b"\1\1\1\1", None, None]
