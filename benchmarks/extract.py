"""Time embedding from files to a finished store. The baseline is a plain transformers script in float32.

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
BASELINE_IMAGES = 64
BASELINE_BATCH = 32
# For each precision: the required speed-up over the baseline, and the required cosine to its class token.
REQUIRED = {"bf16": (2.5, 0.999), "fp32": (1.15, 0.999), "int8": (1.15, 0.99)}
IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406])
IMAGENET_STD = np.float32([0.229, 0.224, 0.225])


def write_images(folder: Path, count: int) -> dict[str, dict[str, Any]]:
    """Write the same simulated galaxies as 256 px JPEGs, as FITS cubes and as one mosaic.

    Return the arguments of `embed` for each of the three.
    """
    rng = np.random.default_rng(0)
    across = int(np.ceil(count**0.5))
    mosaic = np.zeros((3, across * SIDE, across * SIDE), np.float32)
    header = {"BANDS": "gri", "CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 150, "CRVAL2": 2}
    header = fits.Header(header | {"CDELT1": -PIXEL_SCALE / 3600, "CDELT2": PIXEL_SCALE / 3600})
    (folder / "jpeg").mkdir()
    (folder / "fits").mkdir()
    rows, columns = np.array(np.divmod(np.arange(count), across)) * SIDE
    for number, (y, x) in enumerate(zip(rows, columns, strict=True)):
        cube = observe(CLASSES[rng.choice(list(CLASSES))], rng)
        mosaic[:, y : y + SIDE, x : x + SIDE] = cube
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


def time_baseline(model: torch.nn.Module, files: list[Path], out: Path) -> tuple[float, np.ndarray]:
    """Embed the files with transformers alone, and return the seconds taken and the class tokens."""
    started = time.perf_counter()
    tokens = []
    for start in range(0, len(files), BASELINE_BATCH):
        images = [Image.open(file).convert("RGB") for file in files[start : start + BASELINE_BATCH]]
        pixels = np.stack([image.resize((224, 224), Image.Resampling.BICUBIC) for image in images])
        with torch.inference_mode():
            batch = torch.from_numpy((pixels / np.float32(255) - IMAGENET_MEAN) / IMAGENET_STD)
            batch = batch.permute(0, 3, 1, 2)
            tokens.append(model(batch).pooler_output.numpy())
    np.save(out, np.concatenate(tokens))
    return time.perf_counter() - started, np.concatenate(tokens)


def time_skyembed(source: dict[str, Any], store: Path, precision: str) -> tuple[float, np.ndarray]:
    """Run `embed`, and return the seconds taken and the class tokens.

    The time covers listing, decoding, 16 columns, hashing and writing the store, but not loading the model.
    """
    loading = []
    build = update.build_network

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
    """Return the higher GFLOP/s of one large product on all cores and a packed product on each core."""

    def rate(product, side: int) -> float:
        product()
        started = time.perf_counter()
        count = 0
        while time.perf_counter() - started < 1:
            product()
            count += 1
        return count * 2 * side**3 / 1e9 / (time.perf_counter() - started)

    def on_one_core(_: int) -> float:
        torch.get_num_threads()  # The first call in a thread initialises its count, so it must come first.
        torch.set_num_threads(1)
        packed = torch.ops.mkldnn._reorder_linear_weight(small, len(small))
        return rate(
            lambda: torch.ops.mkldnn._linear_pointwise(small, packed, None, "none", [], ""), len(small)
        )

    large = torch.randn(2048, 2048).to(dtype)
    small = torch.randn(1024, 1024).to(dtype)
    cores = torch.get_num_threads()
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
    options = parser.parse_args()
    best = choose_hardware("cpu").precision
    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        sources = write_images(scratch, options.images)
        files = sorted((scratch / "jpeg").iterdir())[:BASELINE_IMAGES]
        cases = [] if options.no_bf16 else [(kind, best) for kind in sources]
        cases += [("JPEGs", "fp32"), ("JPEGs", "int8")]
        rates = defaultdict(list)
        matmul_shares = defaultdict(list)
        tokens = {}
        baseline_rates = []
        # Warm up both sides.
        time_baseline(model, files[:2], scratch / "plain.npy")
        time_skyembed({"dataset": scratch / "fits" / "00000.fits"}, scratch / "warm.store", best)
        for number in range(options.rounds):
            seconds, expected = time_baseline(model, files, scratch / "plain.npy")
            baseline_rates.append(len(files) / seconds)
            for case in dict.fromkeys(cases):
                kind, precision = case
                seconds, tokens[case] = time_skyembed(
                    sources[kind], scratch / f"{number}{case}.store", precision
                )
                rates[case].append(options.images / seconds)
                if precision in PRECISIONS:
                    gflops = rates[case][-1] * GFLOP_PER_IMAGE
                    matmul_shares[case].append(gflops / matmul_gflops(PRECISIONS[precision]))
    print(f"the baseline: {np.median(baseline_rates):.1f}/s")
    met = True
    for (kind, precision), own in rates.items():
        ratio = np.median(np.divide(own, baseline_rates))
        required_ratio, required_cosine = REQUIRED[precision]
        line = f"{kind} in {precision}: {np.median(own):.1f}/s"
        line += f", {ratio:.2f}× the baseline (required: {required_ratio}×)"
        if precision in PRECISIONS:
            line += f", {np.median(matmul_shares[kind, precision]):.0%} of the matmul rate (aim: 85%)"
        else:
            line += f", {np.median(np.divide(own, rates[kind, 'fp32'])):.2f}× our fp32 (aim: 2×)"
        if kind == "JPEGs":
            found = torch.from_numpy(tokens[kind, precision][: len(expected)])
            cosine = torch.cosine_similarity(found, torch.from_numpy(expected)).mean().item()
            line += f", cosine {cosine:.4f} (required: {required_cosine})"
            met &= ratio >= required_ratio and cosine >= required_cosine
        print(line)
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
