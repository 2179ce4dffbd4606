"""Posed views show the whole object, level and at a standard size, on sky."""

import numpy as np
import pytest
from PIL import Image

from embedder.adaptation.posing import Frame, framed, frames_of, outline_of, typical_size, unframed

SIDE = 128
SKY = 30
Y, X = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2
TYPICAL = 0.06


def blob(x=0, y=0, major=6, minor=None, angle=0, peak=180):
    along = (X - x) * np.cos(angle) + (Y - y) * np.sin(angle)
    across = (Y - y) * np.cos(angle) - (X - x) * np.sin(angle)
    return peak * np.exp(-((along / major) ** 2 + (across / (minor or major)) ** 2) / 2)


def on_sky(light):
    noisy = light + np.random.default_rng(0).normal(SKY, 3, light.shape)
    return Image.fromarray(np.rint(noisy).clip(0, 255).astype(np.uint8)).convert("RGB")


def views(light):
    image = on_sky(light)
    return [framed(image, frame, 56)[..., 0].astype(float) for frame in frames_of(image, TYPICAL, 1)]


@pytest.mark.parametrize(("major", "angle"), [(5, 0.4), (8, 1.3), (10, 2.5)])
def test_a_galaxy_looks_the_same_at_any_size_and_angle(major, angle):
    level = views(blob(major=7, minor=3.5))
    for view, expected in zip(views(blob(major=major, minor=major / 2, angle=angle)), level, strict=True):
        assert np.abs(view - expected).mean() < 4


@pytest.mark.parametrize(
    ("light", "reach"),
    [
        (blob(-25, 10, 4) + blob(25, -10, 4, peak=120), 32),
        (blob(-12, 0, 4) + blob(12, 0, 4, peak=60), 18),
        (blob(major=4) + 80 * np.exp(-(((np.hypot(X, Y) - 18) / 2) ** 2)) * (X > 5), 20),
        (180.0 * (np.hypot(X, Y) < 60), 63),
        (0 * X, 63),
    ],
    ids=["far lobes", "unequal lobes", "arc", "fills the frame", "empty"],
)
def test_the_widest_view_holds_the_whole_object(light, reach):
    assert frames_of(on_sky(light), TYPICAL, 1)[-1].width * SIDE / 2 >= reach


def test_a_bright_neighbour_does_not_take_the_frame():
    alone = blob(major=6, minor=3, angle=1, peak=60)
    outline = outline_of(on_sky(alone + blob(35, -20, 5, peak=2000)))
    assert (outline.size, outline.angle) == pytest.approx((6 / SIDE, 1), rel=0.15)


def test_a_star_is_not_enlarged_to_fill_its_views():
    assert frames_of(on_sky(blob(major=1)), TYPICAL, 1)[0].width == pytest.approx(5.5 * TYPICAL / 2)


def test_no_view_is_wider_than_the_crop():
    assert max(frame.width for frame in frames_of(on_sky(blob(major=20)), TYPICAL, 0.5)) == 0.5


def test_corners_are_filled_with_sky():
    corner = framed(on_sky(blob()), Frame(1, np.pi / 4, is_mirrored=False), SIDE)[:16, :16]
    assert corner.mean() == pytest.approx(SKY, abs=1)
    assert corner.std() == pytest.approx(3, abs=1)


@pytest.mark.parametrize("frame", [Frame(0.6, 0.7, is_mirrored=True), Frame(1, 2.2, is_mirrored=False)])
def test_a_map_over_a_frame_goes_back_to_where_it_came_from(frame):
    light = blob(15, -9, 3)
    view = framed(Image.fromarray(light.astype(np.uint8)).convert("RGB"), frame, SIDE)[..., 0]
    back = unframed(view, frame)
    assert ((back * X).sum() / back.sum(), (back * Y).sum() / back.sum()) == pytest.approx((15, -9), abs=0.2)
    assert back.sum() == pytest.approx(view.sum(), rel=0.02)


def test_the_typical_size_is_the_median():
    outlines = [outline_of(on_sky(blob(major=major))) for major in (3, 6, 20)]
    assert typical_size(outlines) == pytest.approx(6 / SIDE, rel=0.05)
