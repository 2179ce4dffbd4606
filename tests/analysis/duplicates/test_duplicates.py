import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from samples import cloud, save, vector_store

import skyembed
from store.disk.layout import locate_store
from store.features.stored import open_features


def galaxy(seed):
    """The same round glow every time, among faint stars of its own."""
    y, x = np.mgrid[:128, :128]
    light = 230 * np.exp(-np.hypot(x - 60, y - 66) / 12)
    for a, b in np.random.default_rng(seed).integers(8, 120, (8, 2)):
        light += 25 * np.exp(-((x - a) ** 2 + (y - b) ** 2) / 4)
    return Image.fromarray(light.clip(0, 255).astype(np.uint8)).convert("RGB")


def test_copies_are_found_and_galaxies_that_only_look_alike_are_not(embed, run):
    for seed in range(60):
        save(f"sky/train/round/{seed}.png", galaxy(seed))
    save("sky/test/round/small.jpg", galaxy(1).resize((64, 64)), quality=80)
    save("sky/train/round/rough.jpg", galaxy(2), quality=60)
    save("sky/train/spiral/same.png", galaxy(3))
    hashes = open_features(locate_store(embed("sky"))).done(["phash"])["phash"].to_numpy()
    assert (np.bitwise_count(hashes[:, None] ^ hashes) <= 6).sum() > 200

    done = run("analyze", "duplicates", "--out", "pairs.png", "--json").json
    found = {
        (
            *sorted(Path(row[key]).name for key in ("id", "other_id")),
            row["evidence"],
            row["conflicting_labels"],
            row["straddles_split"],
        )
        for row in done["results"]
    }
    assert found == {
        ("3", "same", "identical", True, False),
        ("1", "small", "copy", False, True),
        ("2", "rough", "copy", False, False),
    }
    assert Path("pairs.png").exists()

    shutil.rmtree("sky")
    assert len(skyembed.duplicates()) == 3
    shutil.rmtree("sky.store/thumbnails")
    assert "by their vectors alone" in run("analyze", "duplicates").err


def test_without_pictures_vectors_and_positions_decide():
    x = cloud(300)
    x[7] = x[3] + 0.01
    ra = 10 + np.arange(300) / 100
    ra[[20, 30]] = ra[21] + 0.5 / 3600, ra[31] + 3 / 3600
    vector_store(x, ra=ra, dec=np.zeros(300))
    table = skyembed.duplicates()
    assert table.select("id", "other_id", "evidence").rows() == [
        ("v3", "v7", "embedding"),
        ("v20", "v21", "position"),
    ]
    assert round(table["arcsec"][1], 3) == 0.5
    assert len(skyembed.duplicates(match="4arcsec")) == 3


def test_pairs_that_the_dealt_splits_part_are_flagged():
    vector_store(np.vstack([cloud(100), cloud(100) + 0.01]), label=["a", "b"] * 100)
    assert not skyembed.duplicates()["straddles_split"].any()
    skyembed.fit(splits=1)
    sides, table = dict(skyembed.predict("probe").select("id", "split").rows()), skyembed.duplicates()
    assert len(table) == 100
    assert table["straddles_split"].to_list() == [
        sides[a] != sides[b] for a, b in table.select("id", "other_id").rows()
    ]


def test_a_crowd_of_copies_gives_one_pair_each():
    vector_store(np.vstack([cloud(50), cloud(1, 1).repeat(2000, axis=0)]))
    assert len(skyembed.duplicates()) == 1999
