from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import picture, save, shown, write_classes

import skyembed
from embedder.sources.opening import open_source
from embedder.sources.options import (
    source_options,
)
from skyembed import UserError


def listed(dataset, *columns, **flags):
    return open_source(dataset, source_options(**flags)).objects.select("id", *columns).rows()


def test_ids_are_paths_without_their_extension_in_natural_order():
    for name in ["x/J12.5+3.1.JPG", "x/galaxie été 10.png", "x/galaxie été 2.webp", "007.tif"]:
        save(f"d/{name}")
    assert listed("d", "label") == [
        ("007", None),
        ("x/J12.5+3.1", "x"),
        ("x/galaxie été 2", "x"),
        ("x/galaxie été 10", "x"),
    ]


def test_hidden_files_archives_leftovers_and_link_loops_are_ignored():
    for name in ["a.png", ".b.png", "._a.png", "__MACOSX/a.png", ".cache/c.png", "x.store/d.png"]:
        save(f"d/{name}")
    Path("d/notes.txt").write_text("hello")
    Path("d/loop").symlink_to(".")
    assert listed("d") == [("a",)]
    Path("d/loop").unlink()
    assert listed("d/**/*.png") == [("a",)]


@pytest.mark.parametrize("wrapper", ["", "archive/"])
def test_split_folders_give_sides_and_classes(wrapper):
    for name in ["Train/a/1", "Train/b/2", "valid/a/3", "test/b/4", "test/5"]:
        save(f"d/{wrapper}{name}.png")
    assert sorted(row[1:] for row in listed("d", "fixed_split", "label") if row[2]) == [
        ("test", "b"),
        ("train", "a"),
        ("train", "b"),
        ("val", "a"),
    ]


def test_no_labels_leaves_folders_unread(embed, shapes):
    assert skyembed.open(embed(shapes, no_labels=True)).info()["labels"] == {}


def test_files_that_differ_only_in_extension_are_refused():
    save("d/a.png")
    save("d/a.jpg")
    with pytest.raises(UserError, match=r"a.jpg, a.png would share the id a"):
        listed("d")


def test_grey_16_bit_palette_alpha_and_rotated_pictures_show_as_they_look():
    rgb = picture("bar")
    grey = rgb[..., 0]
    as_rgb = np.dstack([grey] * 3)
    np.testing.assert_array_equal(shown(save("grey.png", grey)), as_rgb)
    np.testing.assert_array_equal(shown(save("deep.png", grey.astype(np.uint16) * 257)), as_rgb)
    np.testing.assert_array_equal(shown(save("deep.tif", grey.astype(np.uint16) * 257)), as_rgb)
    palette = Image.fromarray(rgb).quantize(64)
    np.testing.assert_array_equal(shown(save("palette.png", palette)), palette.convert("RGB"))
    opacity = np.where(np.arange(40) < 20, 255, 0).astype(np.uint8)[:, None].repeat(40, 1)
    np.testing.assert_array_equal(
        shown(save("alpha.png", np.dstack([rgb, opacity]))), rgb * (opacity[..., None] > 0)
    )
    exif = Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(shown(save("turned.png", np.rot90(rgb), exif=exif)), rgb)


def test_a_wide_picture_is_cropped_and_not_squashed():
    wide = np.pad(picture(), ((0, 0), (10, 10), (0, 0)))
    np.testing.assert_array_equal(shown(save("wide.png", wide)), picture())


def test_bad_files_are_failed_rows_with_reasons(tmp_path, tiny, run):
    folder = write_classes(tmp_path / "d", 1)
    whole = save(folder / "cut.jpg", picture(side=200)).read_bytes()
    (folder / "cut.jpg").write_bytes(whole[: len(whole) // 2])
    (folder / "empty.png").touch()
    (folder / "text.jpg").write_text("<html>404</html>")
    (folder / "text.fits").write_text("<html>404</html>")
    (folder / "link.png").symlink_to("nowhere")
    save(folder / "black.png", np.zeros((9, 9), np.uint8))
    save(folder / "huge.png", Image.new("1", (9000, 9000)))
    (folder / "text.jpg").rename(folder / "page.jpg")
    result = run("embed", "run", "--dataset", folder, "--backbone", tiny, "--size", 32, "--json").json
    assert (result["objects"], result["embedded"], result["failed"]) == (10, 3, 7)
    reasons = {failure["id"]: failure["reason"] for failure in result["failures"]}
    expected = {"cut": "truncated", "empty": "empty", "page": "not an image", "text": "not a FITS"}
    expected |= {"link": "no file", "black": "same value", "huge": "limit of 80,000,000"}
    assert all(words in reasons[name] for name, words in expected.items()), reasons


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--dataset", "empty"], "no images in"),
        (["--dataset", "shaps"], "Did you mean shapes"),
        (["--dataset", "shapes/*.jpg"], "No image matches"),
        (["--dataset", "shapes", "--backbone", "dinov2-smal"], "Did you mean dinov2-small"),
        (["--dataset", "shapes", "--backbone", "empty"], "needs config.json"),
        (["--dataset", "shapes", "--size", "40"], "multiple of 16, such as 32 or 48"),
        (["--dataset", "shapes", "--crop", "2"], "--crop"),
        (["--dataset", "shapes", "--views", "3"], "1, 2, 4, 8"),
        (["--dataset", "shapes", "--layers", "7"], "from 1 to 6"),
        (["--dataset", "shapes", "--device", "cuda:99"], "no cuda:99 device"),
        (["--dataset", "shapes", "--name", "../out"], "cannot be a name"),
        ([], "Give --dataset"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_store(shapes, tiny, run, arguments, words):
    Path("empty").mkdir()
    error = run("embed", "run", "--backbone", tiny, *arguments, code=2).err
    assert words in error
    assert error.count("Error:") == 1
    assert not any(Path().glob("*.store"))


def test_unreachable_weights_say_how_to_do_without_a_network(shapes, tmp_path, run, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    done = run("embed", "run", "--dataset", shapes, code=2)
    assert "facebook/dinov2-base" in done.err
    assert "into a folder and give that in place of the name" in done.err
    assert "Traceback" not in done.err


def test_preview_draws_every_class_and_names_failures(shapes, run):
    (shapes / "$x^$.png").touch()
    ids = run("embed", "preview", "--dataset", shapes, "--sample", 4, "--out", "s.png", "--json").json["ids"]
    assert sorted(name.split("/")[0] for name in ids) == ["$x^$", "bar", "blob", "ring"]
    assert Image.open("s.png").width > 3 * 224


def test_raw_16_bit_counts_are_stretched_and_not_shown_black():
    assert shown(save("ccd.tif", picture()[..., 0].astype(np.uint16) + 1030))[20, 20, 0] > 200
