"""Files to a finished store, beside a plain transformers script in float32.

    python benchmarks/extract.py [--images 256] [--rounds 3] [--no-bf16]

Both sides are timed after start-up, in alternating rounds, and the median ratio counts.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import polars as pl
import torch
from astropy.io import fits
from astropy.wcs import WCS
from PIL import Image
from transformers import AutoModel

import skyembed
from embedder.inference.hardware import PRECISIONS, choose_hardware
from embedder.run import update
from embedder.sources.public.simulation import CLASSES, PIXEL_SCALE, SIDE, observe

# The matrix products of one dinov2-small forward pass at 224 px.
GFLOP_PER_IMAGE = 12.25
PEER_IMAGES = 64
# By precision, the speed beside the peer's, and the cosine to its class token.
REQUIRED = {"bf16": (2.5, 0.999), "fp32": (1.15, 0.999), "int8": (1.15, 0.99)}
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def write_images(folder: Path, count: int) -> dict[str, dict[str, Any]]:
    """The same simulated galaxies as 256 px JPEGs, as FITS cubes, and in a mosaic. Gives each one's flags."""
    rng, across = np.random.default_rng(0), int(np.ceil(count**0.5))
    mosaic = np.zeros((3, across * SIDE, across * SIDE), np.float32)
    header = {"BANDS": "gri", "CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 150, "CRVAL2": 2}
    header = fits.Header(header | {"CDELT1": -PIXEL_SCALE / 3600, "CDELT2": PIXEL_SCALE / 3600})
    (folder / "jpeg").mkdir(), (folder / "fits").mkdir()
    rows, columns = np.array(np.divmod(np.arange(count), across)) * SIDE
    for number, (y, x) in enumerate(zip(rows, columns, strict=True)):
        mosaic[:, y : y + SIDE, x : x + SIDE] = cube = observe(CLASSES[rng.choice(list(CLASSES))], rng)
        fits.writeto(folder / "fits" / f"{number:05d}.fits", cube, header)
        picture = Image.fromarray((60 * np.arcsinh(cube[::-1].T / 3)).clip(0, 255).astype(np.uint8))
        picture.resize((256, 256)).save(folder / "jpeg" / f"{number:05d}.jpg", quality=92)
    fits.writeto(folder / "mosaic.fits", mosaic, header)
    ra, dec = WCS(header).all_pix2world(columns + SIDE / 2, rows + SIDE / 2, 0)
    cut = {"catalog": pl.DataFrame({"ra": ra, "dec": dec}), "cutout": SIDE}
    return {
        "JPEGs": {"dataset": folder / "jpeg"},
        "FITS cubes": {"dataset": folder / "fits"},
        "a mosaic": {"dataset": folder / "mosaic.fits", **cut},
    }


def plain(model: torch.nn.Module, files: list[Path], out: Path) -> tuple[float, np.ndarray]:
    """What one would write without skyembed: batches of 32, and the class tokens saved at the end."""
    started, tokens = time.perf_counter(), []
    for start in range(0, len(files), 32):
        images = [Image.open(file).convert("RGB") for file in files[start : start + 32]]
        pixels = np.stack([image.resize((224, 224), Image.Resampling.BICUBIC) for image in images])
        with torch.inference_mode():
            batch = torch.from_numpy((pixels / np.float32(255) - MEAN) / STD).permute(0, 3, 1, 2)
            tokens.append(model(batch).pooler_output.numpy())
    np.save(out, np.concatenate(tokens))
    return time.perf_counter() - started, np.concatenate(tokens)


def ours(source: dict[str, Any], store: Path, precision: str) -> tuple[float, np.ndarray]:
    """All of `embed` but loading the model: listing, decoding, 16 columns, hashes, and the store."""
    loading, build = [], update.build_network

    def timed_build(*arguments):
        started = time.perf_counter()
        built = build(*arguments)
        loading.append(time.perf_counter() - started)
        return built

    started = time.perf_counter()
    with patch.object(update, "build_network", timed_build):
        skyembed.embed(**source, backbone="dinov2-small", store=store, device="cpu", precision=precision)
    seconds = time.perf_counter() - started - sum(loading)
    return seconds, skyembed.open(store).embeddings(columns=["12.cls"])[1]


def matmul_gflops(dtype: torch.dtype) -> float:
    """The better of two rates: one large product on all cores, or a packed one on each core."""

    def rate(product, side: int) -> float:
        product()
        started, count = time.perf_counter(), 0
        while time.perf_counter() - started < 1:
            product()
            count += 1
        return count * 2 * side**3 / 1e9 / (time.perf_counter() - started)

    def on_one_core(_: int) -> float:
        torch.get_num_threads()
        torch.set_num_threads(1)
        packed = torch.ops.mkldnn._reorder_linear_weight(small, len(small))
        return rate(
            lambda: torch.ops.mkldnn._linear_pointwise(small, packed, None, "none", [], ""), len(small)
        )

    large, small, cores = (
        torch.randn(2048, 2048).to(dtype),
        torch.randn(1024, 1024).to(dtype),
        torch.get_num_threads(),
    )
    together = rate(lambda: large @ large, len(large))
    if not torch.backends.mkldnn.is_available():
        return together
    with ThreadPoolExecutor(cores) as threads:
        apart = sum(threads.map(on_one_core, range(cores)))
    torch.set_num_threads(cores)
    return max(together, apart)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--images", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-bf16", action="store_true", help="only JPEGs, in fp32 and int8")
    options, best = parser.parse_args(), choose_hardware("cpu").precision
    model, met = AutoModel.from_pretrained("facebook/dinov2-small").eval(), True
    with tempfile.TemporaryDirectory() as name:
        sources = write_images(scratch := Path(name), options.images)
        files = sorted((scratch / "jpeg").iterdir())[:PEER_IMAGES]
        cases = [
            *((kind, best) for kind in sources if not options.no_bf16),
            ("JPEGs", "fp32"),
            ("JPEGs", "int8"),
        ]
        rates, shares, tokens, peer = defaultdict(list), defaultdict(list), {}, []
        plain(model, files[:2], scratch / "plain.npy")
        ours({"dataset": scratch / "fits" / "00000.fits"}, scratch / "warm.store", best)
        for number in range(options.rounds):
            seconds, expected = plain(model, files, scratch / "plain.npy")
            peer.append(len(files) / seconds)
            for case in dict.fromkeys(cases):
                seconds, tokens[case] = ours(sources[case[0]], scratch / f"{number}{case}.store", case[1])
                rates[case].append(options.images / seconds)
                if case[1] in PRECISIONS:
                    shares[case].append(
                        rates[case][-1] * GFLOP_PER_IMAGE / matmul_gflops(PRECISIONS[case[1]])
                    )
    print(f"the peer: {np.median(peer):.1f}/s")
    for (kind, precision), own in rates.items():
        ratio, (needed, least) = np.median(np.divide(own, peer)), REQUIRED[precision]
        line = f"{kind} in {precision}: {np.median(own):.1f}/s, {ratio:.2f}× the peer (required: {needed}×)"
        if precision in PRECISIONS:
            line += f", {np.median(shares[kind, precision]):.0%} of the matmul rate (aim: 85%)"
        else:
            line += f", {np.median(np.divide(own, rates[kind, 'fp32'])):.2f}× our fp32 (aim: 2×)"
        if kind == "JPEGs":
            found = torch.from_numpy(tokens[kind, precision][: len(expected)])
            cosine = torch.cosine_similarity(found, torch.from_numpy(expected)).mean().item()
            line += f", cosine {cosine:.4f} (required: {least})"
            met &= ratio >= needed and cosine >= least
        print(line)
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
