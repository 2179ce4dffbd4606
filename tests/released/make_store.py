"""Make the archive that later versions must open: a store in today's format, with every kind of head.

    python tests/released/make_store.py WORK

Run it once for each new format version. The store remembers the folder WORK, so give a plain one.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl
import timm
import torch
from astropy.io import fits

import skyembed
from embedder.sources.public.demo import demo_folder
from store.disk.layout import FORMAT_VERSION

sys.path.insert(0, str(Path(__file__).parents[1]))

from samples import write_clip

PER_CLASS = 24
BINNING = 6


def write_images() -> None:
    """Write a catalogue and its images: demo cutouts, binned and rounded to be small, and a broken file."""
    demo = demo_folder("demo")
    rows = []
    files = [file for n in range(PER_CLASS) for file in sorted(demo.glob(f"*/{n:03d}.fits"))]
    Path("images").mkdir()
    for number, file in enumerate([*files, *sorted(demo.glob("oddity_*"))]):
        cube, header = fits.getdata(file, header=True)
        side = cube.shape[1] // BINNING
        cube = cube.reshape(3, side, BINNING, side, BINNING).mean((2, 4))
        fits.writeto(
            f"images/g{number}.fits", np.rint(cube * 1000).astype(np.int16), fits.Header({"BANDS": "gri"})
        )
        label = file.parent.name if file in files else None
        rows.append((f"g{number}", header["CRVAL1"], header["CRVAL2"], label, float(np.log(abs(cube).sum()))))
    Path("images/broken.fits").write_text("SIMPLE")
    rows.append(("broken", 150.0, 2.0, None, None))
    pl.DataFrame(rows, ["id", "ra", "dec", "label", "flux"], orient="row").write_csv("objects.csv")


def write_backbones() -> None:
    """Save two tiny ViTs and a tiny CLIP, all with random weights."""
    torch.manual_seed(0)
    for name, width in (("small", 8), ("wide", 16)):
        sizes = {"embed_dim": width, "depth": 2, "num_heads": 2, "patch_size": 8, "mlp_ratio": 2}
        model = timm.create_model("test_vit", img_size=32, num_classes=0, **sizes)
        timm.models.save_for_hf(model, name, model_args=sizes, safe_serialization=True)
    write_clip("text", width=8, depth=1)


def fill_store() -> None:
    """Build the store, with several feature sets, edited labels, an index, marks and every kind of head."""
    exact = {"size": 32, "precision": "fp32"}
    for backbone in ("small", "wide", "text"):
        store = skyembed.embed("images", catalog="objects.csv", backbone=backbone, **exact)
    skyembed.embed(backbone="small", size=32, precision="int8")
    skyembed.open(store).label(pl.DataFrame({"id": [f"g{3 * PER_CLASS}"], "label": ["spiral"]}))
    table = pl.read_csv("objects.csv").with_columns(field=pl.int_range(pl.len()) // 2)
    table.write_csv("objects.csv")
    skyembed.embed(name="small")  # The new column is an amendment.
    skyembed.open(store).index(features="small")
    skyembed.rank(yes=["g1", "g4"], no=["g0"], features="small")

    # Heads on the same columns share their largest tensor, which the archive then holds once.
    same_columns = {"features": "small", "columns": "2.core"}
    two_splits = {**same_columns, "splits": 2}
    skyembed.fit("probe", **two_splits)
    skyembed.fit("probe", harden=True, name="hardened", **two_splits)
    skyembed.fit("mlp", hidden=8, **two_splits)
    skyembed.fit("knn", **two_splits)
    skyembed.fit("ensemble", features=["small", "wide"], splits=2)
    skyembed.fit("regressor", label_column="flux", **two_splits)
    skyembed.fit("zeroshot", features="text", splits=2)
    skyembed.fit("uegmc", pretraining=["wide"], keep_families=True, splits=1, **same_columns)
    skyembed.sweep(kinds="probe,knn", **two_splits)
    skyembed.finetune(unfreeze=1, epochs=1, precision="fp32", **same_columns)
    skyembed.finetune(unfreeze=2, epochs=1, precision="fp32", name="deeper", **same_columns)
    skyembed.fit("ensemble", members=["finetuned", "deeper", "probe"], name="vote", **same_columns)
    shutil.rmtree("images.store/heads/deeper")
    skyembed.embed(backbone="finetuned", precision="fp32")
    ids, vectors = skyembed.open(store).embeddings(features="small", columns=["2.core"])
    skyembed.import_vectors(vectors, catalog=pl.DataFrame({"id": ids}), store=store, name="imported")
    skyembed.fit(features="imported", group_column="field", splits=1, name="grouped")
    skyembed.auto(0.01, features="small")


def write_answers() -> None:
    """Save this version's predictions, searches and export, for later versions to be compared with."""
    Path("answers").mkdir()
    for head in skyembed.list_heads():
        skyembed.predict(head["name"], out=f"answers/{head['name']}.parquet")
    skyembed.predict("finetuned", cascade=True, out="answers/cascade.parquet")
    skyembed.similar("g1", features="small", out="answers/similar.parquet")
    skyembed.rank(features="small", out="answers/rank.parquet")
    skyembed.open().export("answers/objects.parquet", features="small", embeddings=True, columns=["2.core"])


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(f"format-{FORMAT_VERSION}")
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    for step in (write_images, write_backbones, fill_store, write_answers):
        step()
    print(shutil.make_archive(str(archive), "xztar"))
