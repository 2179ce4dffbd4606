"""An adaptation is part of the recipe, and every command can use a store that has one."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image
from samples import clusters, picture, save, write_classes

import skyembed
from embedder.run import worker
from embedder.sources import pictures
from skyembed import DamageError, UserError


@pytest.fixture
def adapted(copy_of, embed, shapes):
    """Return the path of a store of `shapes` that was embedded with --adapt."""
    copy_of("adapted", lambda: embed(shutil.copytree(shapes, "shapes"), adapt=True, store="adapted.store"))
    skyembed.open("adapted.store").relocate("shapes")
    return Path("adapted.store")


@pytest.fixture(params=["posed", "stored"])
def either(request):
    """Return a store that was adapted in one of the two ways."""
    if request.param == "posed":
        return request.getfixturevalue("adapted")
    return Path(skyembed.adapt(store=request.getfixturevalue("store")))


def column(store, name="adapted", **options):
    return skyembed.open(store).embeddings(columns=[name], **options)[1]


def digest(store):
    info = skyembed.open(store).info()
    return info["features"][info["default_features"]]["adaptation"]["digest"]


def test_the_command_says_what_it_chose_and_gained(shapes, tiny, run):
    flags = ["embed", "run", "--dataset", "shapes", "--backbone", tiny, "--size", "32", "--adapt"]
    output = run(*flags)
    assert "learned from 72 objects" in output.out
    assert "Validation accuracy on 72 labels" in output.out
    again = run(*flags, "--json").json
    assert (again["embedded"], again["adaptation"]["accuracy_after"]) == (0, 1)


def test_the_unadapted_columns_are_those_of_a_plain_run(adapted, store):
    np.testing.assert_allclose(column(adapted, "6.core"), column(store, "6.core"), atol=0.01)


def test_labels_play_no_part_and_the_same_images_give_the_same_map(adapted, embed):
    unlabelled = embed("shapes", adapt=True, no_labels=True, store="other.store")
    assert unlabelled.adaptation["accuracy_after"] is None
    np.testing.assert_allclose(np.abs(column(unlabelled)[:, 0]), np.abs(column(adapted)[:, 0]), atol=0.02)


def test_new_images_get_the_answers_of_stored_ones(either):
    head = skyembed.fit(store=either, columns="adapted", splits=1)
    stored = skyembed.predict(head).sort("id")
    shutil.copytree(head.path, "sent")
    nearest = skyembed.similar(image="shapes/ring/3.png", k=1, store=either).row(0, named=True)
    assert (nearest["id"], nearest["distance"]) == ("ring/3", pytest.approx(0, abs=1e-3))
    expected = column(either)
    shutil.rmtree(either)
    fresh = skyembed.predict("sent", dataset="shapes").sort("id")
    np.testing.assert_allclose(fresh["confidence"], stored["confidence"], atol=0.01)
    np.testing.assert_allclose(
        column(skyembed.embed("shapes", like="sent", store="b.store")), expected, atol=0.01
    )


def test_the_map_stays_as_the_store_grows(either, shapes):
    before = digest(either), column(either)
    write_classes(shapes, 2, start=24)
    assert skyembed.embed(store=either).embedded == 6
    assert digest(either) == before[0]
    np.testing.assert_array_equal(column(either)[:72], before[1])
    assert skyembed.open(either).verify() == []


def test_a_head_is_offered_both_blocks_and_rejects_by_the_unadapted(adapted):
    head = skyembed.fit(store=adapted, splits=1)
    assert set(head.blocks) == {"tiny", "adapted features"}
    save("odd/noise.png", np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8))
    assert skyembed.predict(head, dataset="odd")["rejected"].all()


def test_handedness_survives(embed):
    for number in range(40):
        image = picture("blob", number)
        image[5:15, 5:15] = 250
        save(f"hands/left/{number}.png", image)
        save(f"hands/right/{number}.png", image[:, ::-1])
    head = skyembed.fit(store=embed("hands", adapt=True), splits=2)
    assert head.metrics["accuracy"]["mean"] > 0.95


def test_novelty_compares_the_unadapted_columns(adapted, store):
    scores = [skyembed.novelty(store=path).sort("id")["novelty"] for path in (adapted, store)]
    np.testing.assert_allclose(*scores, atol=1e-3)
    in_adapted_space = skyembed.novelty(store=adapted, columns="search").sort("id")["novelty"]
    assert not np.allclose(in_adapted_space, scores[0], atol=1e-3)


def test_adapting_reads_only_the_sample_and_leaves_earlier_heads_alone(store, monkeypatch):
    head = skyembed.fit(splits=1)
    before = skyembed.predict(head)
    read = set()
    read_pixels = pictures.read_pixels
    monkeypatch.setattr(
        pictures, "read_pixels", lambda reader, row: read.add(row["file"]) or read_pixels(reader, row)
    )
    result = skyembed.adapt(sample=50)
    assert (result.features, result.embedded, len(read)) == ("tiny-adapted", 72, 50)
    assert skyembed.predict(head).equals(before)
    assert (skyembed.adapt().embedded, skyembed.adapt(sample=50).embedded) == (0, 0)
    skyembed.open(store).drop(features="tiny", force=True)
    assert skyembed.predict(head).equals(before)


def test_a_plain_run_goes_on_to_fill_the_adapted_set(store, shapes, embed):
    head = skyembed.fit(splits=1)
    skyembed.adapt()
    write_classes(shapes, 1, start=24)
    assert embed("shapes").features == "tiny-adapted"
    assert len(skyembed.predict(head)) == 75


def test_an_earlier_head_stays_with_its_set_while_the_copy_lacks_objects(store, shapes, embed, caplog):
    head = skyembed.fit(splits=1)
    skyembed.adapt()
    assert "higher than on new images" in caplog.text
    write_classes(shapes, 1, start=24)
    embed("shapes", name="tiny")
    write_classes(shapes, 1, start=25)
    embed("shapes", name="tiny-adapted", part="1/2")
    assert len(skyembed.predict(head)) == 75
    assert skyembed.adapt().embedded == 3
    assert "3 object(s) have no vector to adapt" in caplog.text


@pytest.mark.parametrize("kind", ["knn", "uegmc"])
def test_other_kinds_of_head_read_the_adapted_column(adapted, kind):
    head = skyembed.fit(kind, store=adapted, columns="adapted", splits=1)
    predicted = skyembed.predict(head, dataset="shapes")
    assert (predicted["prediction"] == predicted["label"]).mean() > 0.9


def test_an_interrupted_run_keeps_its_map(shapes, embed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(worker.ShardWorker, "__call__", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            embed("shapes", adapt=True)
    learned = digest("shapes.store")
    write_classes(shapes, 1, start=24)
    assert embed("shapes", adapt=True).adaptation["digest"] == learned


def test_parts_share_one_adaptation(shapes, embed):
    with ThreadPoolExecutor(2) as pool:
        parts = list(pool.map(lambda part: embed("shapes", adapt=True, part=part), ["1/2", "2/2"]))
    assert [(part.features, part.embedded) for part in parts] == [("tiny", 64), ("tiny", 8)]
    assert skyembed.similar(image="shapes/ring/9.png", k=1)["distance"][0] < 1e-3


@pytest.mark.slow
def test_ray_workers_learn_what_one_process_does(adapted, embed):
    spread = embed("shapes", adapt=True, workers=2, store="ray.store")
    np.testing.assert_allclose(np.abs(column(spread)[:, 0]), np.abs(column(adapted)[:, 0]), atol=0.02)


def test_features_of_another_adaptation_are_refused(adapted, embed):
    write_classes(Path("more"), 20, start=30)
    other = embed("more", adapt=True)
    head = skyembed.fit(store=adapted, columns="adapted", splits=1)
    for use in (
        lambda: skyembed.predict(Path(head.path), store=other),
        lambda: skyembed.fit(store=[adapted, other], splits=1),
        lambda: skyembed.novelty(store=adapted, reference=other, columns="search"),
    ):
        with pytest.raises(UserError, match="adapted differently"):
            use()
    alike = skyembed.embed("more", like=adapted, store="alike.store")
    predicted = skyembed.predict(Path(head.path), store=alike)
    assert predicted["prediction"].equals(predicted["label"])
    skyembed.open(adapted).merge(alike)
    assert len(column(adapted)) == 132


def test_it_is_added_to_every_band_and_to_measurements(survey):
    result = skyembed.embed(store=survey, adapt=True)
    assert set(skyembed.fit(splits=1).blocks) == {result.features, "adapted features", "measurements"}
    nearest = skyembed.similar(image="survey/survey7.fits", k=1).row(0, named=True)
    assert (nearest["id"], nearest["distance"]) == ("survey7", pytest.approx(0, abs=1e-3))


def test_another_model_gets_a_map_of_its_own(adapted):
    other = skyembed.embed("shapes", like=adapted, crop=0.8, store="other.store")
    assert digest(other) != digest(adapted)


def test_the_other_commands_work(adapted):
    head = skyembed.fit(store=adapted, columns="adapted", splits=1, harden=True, copies=1)
    assert head.metrics["accuracy"]["mean"] > 0.8
    assert "--adapt" in Path(skyembed.report(store=adapted)).read_text()
    assert len(skyembed.rank(store=adapted, yes=["ring/1"], no=["bar/1"]).filter(pl.col("rank") <= 5)) == 5
    tuned = skyembed.finetune(store=adapted, epochs=1, unfreeze=1)
    assert len(skyembed.predict(tuned, store=adapted, cascade=0.5)) == 72


def test_a_damaged_map_is_reported(adapted):
    (adapted / "adaptations" / "tiny.safetensors").write_bytes(b"broken")
    assert "adaptation" in skyembed.open(adapted).verify()[0]
    with pytest.raises(DamageError, match="adaptation"):
        skyembed.similar(image="shapes/ring/3.png", store=adapted)


def test_too_few_objects_are_refused_before_anything_is_written(embed):
    write_classes(Path("few"), 5)
    with pytest.raises(UserError, match="at least 50 objects, and the dataset has 15"):
        embed("few", adapt=True)
    assert not Path("few.store").exists()
    with pytest.raises(UserError, match="at least 50 objects"):
        skyembed.adapt(store=embed("few"))


def test_imported_vectors_are_refused():
    clusters()
    with pytest.raises(UserError, match="made elsewhere"):
        skyembed.adapt()
    with pytest.raises(UserError, match="made elsewhere"):
        skyembed.embed(adapt=True)


def test_a_dry_run_learns_and_writes_nothing(shapes, embed):
    assert embed("shapes", adapt=True, dry_run=True).estimate["failed"] == 0
    assert not Path("shapes.store").exists()


def test_the_preview_shows_the_posed_views(shapes):
    skyembed.preview("shapes", "plain.png", sample=1)
    skyembed.preview("shapes", "posed.png", sample=1, adapt=True)
    assert round(Image.open("posed.png").width / Image.open("plain.png").width) == 4
