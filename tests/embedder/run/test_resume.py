import os
from pathlib import Path

import numpy as np
import pytest
from samples import cosines, picture, save, write_classes

import skyembed
from skyembed import UserError


def counts(result):
    return result.embedded, result.reused, result.failed


def test_a_second_run_embeds_only_what_is_new_changed_or_failed(embed, shapes):
    (shapes / "bar/broken.png").write_bytes(b"not a picture")
    assert counts(embed(shapes)) == (72, 0, 1)
    ids, before = skyembed.open().embeddings()
    assert counts(embed(shapes)) == (0, 72, 1)

    save(shapes / "bar/0.png", picture("ring", 50))
    save(shapes / "bar/broken.png", picture("bar", 51))
    save(shapes / "a_first_by_name.png", picture("bar", 52))
    os.utime(shapes / "bar/1.png", (1, 1))
    (shapes / "bar/2.png").unlink()
    assert counts(embed(shapes)) == (3, 71, 0)
    new_ids, after = skyembed.open().embeddings()
    assert new_ids[-1] == "a_first_by_name"
    same = (after[[new_ids.index(name) for name in ids]] == before).all(axis=1)
    assert [name for name, kept in zip(ids, same, strict=True) if not kept] == ["bar/0"]


def test_a_file_that_breaks_loses_its_vector(store, shapes):
    (shapes / "bar/0.png").write_bytes(b"")
    assert skyembed.embed().failures == [{"id": "bar/0", "reason": "the file is empty"}]
    assert "bar/0" not in skyembed.open().embeddings()[0]


def test_a_changed_file_is_not_left_stale_in_another_feature_set(embed, store, shapes, caplog):
    other = embed(shapes, size=48).features
    save(shapes / "bar/0.png", picture("ring", 50))
    os.utime(shapes / "bar/1.png", (1, 1))
    embed(shapes)
    assert skyembed.open().info()["features"][other]["pending"] == 1
    assert f"--name {other}" in caplog.text
    assert counts(skyembed.embed(name=other)) == (1, 71, 0)


def test_a_second_recipe_gets_a_readable_name_and_never_overwrites(embed, store, shapes):
    assert embed(shapes, size=48, crop=0.5).features == "tiny-48px-crop0.5"
    assert embed(shapes, stretch="sqrt").features == "tiny-sqrt"
    assert embed(shapes, layers=[1]).features == "tiny-layers-1"
    fewer = embed(shapes, pools=["cls"])
    assert (fewer.features, fewer.embedded) == ("tiny", 0)
    with pytest.raises(UserError, match=r"another recipe \(views 1 against 2\)"):
        embed(shapes, name="tiny", views=2)
    with pytest.raises(UserError, match="Choose one with --features"):
        skyembed.open().embeddings()


def test_asking_for_fewer_columns_still_fills_them_all(embed, store, shapes):
    save(shapes / "new.png", picture("bar", 70))
    assert embed(shapes, pools=["cls"]).embedded == 1
    assert len(skyembed.open().embeddings(columns=["2.core"])[0]) == 73


def test_like_copies_the_recipe_of_a_store_or_a_head(embed, shapes, tmp_path):
    first = embed(shapes, size=48, crop=0.7, views=2, stretch="sqrt")
    more = write_classes(tmp_path / "more", 2)
    by_store = skyembed.open(skyembed.embed(more, like=first))
    ids, vectors = skyembed.open(first).embeddings()
    new_ids, new = by_store.embeddings()
    assert cosines(new, vectors[[ids.index(name) for name in new_ids]]).min() > 0.999

    head = skyembed.fit(store=first, splits=1, columns=["6.cls"])
    by_head = skyembed.embed(more, like=head, store="head.store")
    assert len(skyembed.predict(head, store=by_head)) == 6


def test_a_store_holds_one_dataset(embed, store, shapes):
    with pytest.raises(UserError, match="a store is for one dataset"):
        embed(shapes / "bar", store=store)
    with pytest.raises(UserError, match="holds other files"):
        embed(shapes, store=shapes / "bar")


def test_arrays_give_the_vectors_that_files_do(embed, store):
    images = np.stack([picture("bar", seed) for seed in range(3)])
    expected = skyembed.open(store).embeddings()[1][:3]
    for number, stack in enumerate([images, images.transpose(0, 3, 1, 2), list(images)]):
        result = embed(stack, store=f"{number}.store", ids=["007", "72_0", "x"], labels=["a", None, "b"])
        assert cosines(skyembed.open(result).embeddings()[1], expected).min() > 0.999
    assert skyembed.open(result).objects()[["id", "label"]].rows() == [
        ("007", "a"),
        ("72_0", None),
        ("x", "b"),
    ]


def test_arrays_without_ids_cannot_be_added_to(embed):
    images = [picture("bar", seed) for seed in range(3)]
    embed(images[:2])
    with pytest.raises(UserError, match="known only by row number"):
        embed(images)
    assert Path("images.store").exists()


def test_a_file_moved_to_another_class_is_not_labelled_twice(store, shapes):
    (shapes / "bar/0.png").rename(shapes / "ring/was-bar.png")
    (shapes / "blob/0.png").unlink()
    skyembed.embed()
    assert skyembed.open().info()["labels"] == {"bar": 23, "blob": 24, "ring": 25}
    (shapes / "ring/was-bar.png").rename(shapes / "bar/0.png")
    skyembed.embed()
    assert skyembed.open().info()["labels"] == {"bar": 24, "blob": 24, "ring": 24}


def test_deleting_a_bad_file_ends_its_failure(store, shapes):
    (shapes / "junk.png").touch()
    assert skyembed.embed().failed == 1
    (shapes / "junk.png").unlink()
    assert counts(skyembed.embed()) == (0, 72, 0)


def test_python_takes_what_the_flags_take(embed):
    assert embed(picture(), layers="2,6", pools="cls", labels=[1.0]).objects == 1
    assert skyembed.open().embeddings(columns="2.cls,6.cls")[1].shape == (1, 128)
    assert skyembed.open().info()["labels"] == {"1": 1}
    assert skyembed.similar(0).is_empty()
    assert skyembed.similar(image=picture() / 255)["distance"][0] < 1e-4
