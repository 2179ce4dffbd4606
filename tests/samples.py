"""Images and checks that several test files use."""

import sys
from pathlib import Path

import numpy as np
from astropy.io import fits
from PIL import Image

CLASSES = ("bar", "blob", "ring")
COMMANDS = {
    "embed": "embedder",
    "heads": "heads",
    "analyze": "analysis",
    "store": "store",
    "launch": "cluster",
}


def picture(kind="blob", seed=0, side=40):
    """Return a noisy RGB picture of one of the `CLASSES`, as a uint8 array."""
    rng = np.random.default_rng([CLASSES.index(kind), seed])
    y, x = (np.mgrid[:side, :side] - side / 2) / side
    light = {
        "bar": np.exp(-((y / 0.06) ** 2)),
        "blob": np.exp(-((np.hypot(x, y) / 0.2) ** 2)),
        "ring": np.exp(-(((np.hypot(x, y) - 0.35) / 0.06) ** 2)),
    }[kind]
    noisy = light[..., None] * rng.uniform(120, 220, 3) + rng.normal(20, 8, (side, side, 3))
    return noisy.clip(0, 255).astype(np.uint8)


def save(path, pixels=None, **options):
    """Save an array or a PIL image, by default `picture()`, and return the path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = picture() if pixels is None else pixels
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def write_classes(folder, count, start=0):
    """Write `count` pictures of each class into a subfolder for that class, and return `folder`."""
    for kind in CLASSES:
        for seed in range(start, start + count):
            save(folder / kind / f"{seed}.png", picture(kind, seed))
    return folder


def write_crowded(folder, count, seed=0):
    """Write faint shapes on patchy skies, which random features cannot fully separate. Return `folder`."""
    rng = np.random.default_rng(seed)
    for kind in CLASSES:
        for number in range(count):
            sky = Image.fromarray(rng.integers(0, 220, (4, 4, 3), np.uint8)).resize((40, 40))
            shape = np.rot90(picture(kind, 1000 * seed + number), rng.integers(4)) * 0.08
            save(folder / kind / f"{number}.png", (shape + np.asarray(sky)).clip(0, 255).astype(np.uint8))
    return folder


def write_clip(folder, width=32, depth=4):
    """Save a small CLIP with random weights, whose tokens are single letters, and return `folder`."""
    import torch
    from transformers import CLIPConfig, CLIPModel, CLIPTokenizer

    letters = [letter + end for letter in "abcdefghijklmnopqrstuvwxyz" for end in ("", "</w>")]
    words = {word: n for n, word in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    sizes = {
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": depth,
        "num_attention_heads": 2,
    }
    text = sizes | {"vocab_size": 54, "bos_token_id": 52, "eos_token_id": 53}
    torch.manual_seed(0)
    vision = sizes | {"image_size": 32, "patch_size": 8}
    CLIPModel(CLIPConfig(text_config=text, vision_config=vision, projection_dim=16)).save_pretrained(folder)
    CLIPTokenizer(vocab=words, merges=[]).save_pretrained(folder)
    return folder


def flux(seed=0, side=48, bands=3):
    """Return a cube with bands from blue to red.

    Its source is off centre, is brightest in the reddest band, and differs from its mirror images.
    """
    y, x = np.mgrid[:side, :side] / side
    light = np.exp(-(((x - 0.6) / 0.05) ** 2) - ((y - 0.7) / 0.1) ** 2)
    cube = 50 * light * np.arange(1, bands + 1)[:, None, None]
    return np.random.default_rng(seed).normal(cube, 1).astype(np.float32)


def wcs_header(side=48, ra=150.0, dec=2.0, scale=0.5, **cards):
    """Return a FITS header centred on the position, with north up and east left."""
    header = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": ra, "CRVAL2": dec}
    header |= {
        "CRPIX1": (side + 1) / 2,
        "CRPIX2": (side + 1) / 2,
        "CDELT1": -scale / 3600,
        "CDELT2": scale / 3600,
    }
    return fits.Header(header | cards)


def shown(dataset, row=0, **flags):
    """Return the picture of the object in `row` as an array, before it is resized for the backbone."""
    from embedder.sources.dataset import open_dataset
    from embedder.sources.options import source_options

    data = open_dataset(dataset, source_options(**flags))
    return np.asarray(data.picture(data.source.locations.row(row, named=True)).image())


def cosines(a, b):
    """Return the cosine similarity of each row of `a` to the same row of `b`."""
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def script(name):
    """Return the path of an installed command, for tests that need a separate process."""
    return str(Path(sys.executable).with_name(name))


def clusters(name="data", sizes=(100, 100, 100), *, apart=3.0, seed=0, names="abcdefgh", **columns):
    """Import a Gaussian cluster of vectors for each class, and return the store.

    Each cluster has unit spread, and is shifted by `apart` along an axis of its own.
    """
    import polars as pl

    import skyembed

    y = np.repeat(np.arange(len(sizes)), sizes)
    x = np.random.default_rng(seed).normal(size=(len(y), 24)) + apart * np.eye(24)[y]
    ids = [f"{name}{number}" for number in range(len(y))]
    catalog = pl.DataFrame({"id": ids, "label": [names[c] for c in y], **columns})
    return skyembed.import_vectors(x, store=f"{name}.store", catalog=catalog).store


def vector_store(x, name="vectors", start=0, **columns):
    """Import the vectors `x` with the ids v0, v1 and so on, and return the path of the store."""
    import polars as pl

    import skyembed

    catalog = pl.DataFrame({"id": [f"v{start + number}" for number in range(len(x))], **columns})
    return Path(skyembed.import_vectors(x, store=f"{name}.store", catalog=catalog).store)


def quick_fit(kind="probe", **options):
    """Return a head fitted on one split and two columns of the tiny backbone, for tests that need a head."""
    import skyembed

    return skyembed.fit(kind, **{"splits": 1, "columns": "2.core,6.core", **options})


def cloud(count, seed=0, axis=None, width=32):
    """Return random vectors that share a direction, as real ones do, shifted along `axis` if it is given."""
    x = np.random.default_rng(seed).normal(size=(count, width)) + 10 * np.eye(width)[0]
    return x if axis is None else x + 14 * np.eye(width)[axis]


def pixels_of(dataset, row=0, **flags):
    """Return the `Pixels` of the object in `row`, as they are before any stretch."""
    from embedder.sources.dataset import open_dataset
    from embedder.sources.options import source_options

    data = open_dataset(dataset, source_options(**flags))
    return data.picture(data.source.locations.row(row, named=True)).pixels


def galaxy(side=64, radius=5.0, axis_ratio=1.0, angle=0.0, sersic=1.0):
    """Return a centred Sérsic profile with a flux of 1, bottom row first.

    `radius` is the half-light semi-major axis. `angle` runs from north through east, which is on the left.
    """
    north, west = np.mgrid[:side, :side] - (side - 1) / 2
    along = north * np.cos(np.radians(angle)) - west * np.sin(np.radians(angle))
    across = north * np.sin(np.radians(angle)) + west * np.cos(np.radians(angle))
    light = np.exp(-(2 * sersic - 1 / 3) * (np.hypot(along, across / axis_ratio) / radius) ** (1 / sersic))
    return light / light.sum()


def write_survey(folder, count, bands="ugriz", seed=0):
    """Write calibrated cubes and `folder`.csv, and return that table.

    The classes differ only in how the light of the two bluest bands is shared. `mag` is the true magnitude
    in the reddest band.
    """
    import polars as pl

    rng = np.random.default_rng(seed)
    Path(folder).mkdir()
    rows = []
    for number in range(count):
        label, magnitude = ("bluer", "redder")[number % 2], rng.uniform(16, 20)
        shares = np.ones(len(bands))
        shares[:2] = (1.6, 0.4) if label == "bluer" else (0.4, 1.6)
        shape = galaxy(32, rng.uniform(2, 4), rng.uniform(0.4, 1), rng.uniform(0, 180))
        cube = rng.normal(10 ** (0.4 * (22.5 - magnitude)) * shares[:, None, None] * shape, 0.005)
        header = wcs_header(32, ra=150 + number / 100, BANDS=",".join(bands), BUNIT="nanomaggy")
        fits.writeto(f"{folder}/{folder}{number}.fits", cube.astype(np.float32), header)
        rows.append({"id": f"{folder}{number}", "label": label, "mag": magnitude, "field": "abc"[number % 3]})
    table = pl.DataFrame(rows)
    table.write_csv(f"{folder}.csv")
    return table
