"""Files to a finished store, beside a plain transformers script in float32.

    python benchmarks/extract.py [--dataset FOLDER] [--images 320] [--rounds 5]

Both sides are timed after start-up, in alternating rounds, and the median ratio counts.
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel

import skyembed
from embedder import run
from embedder.models.hardware import PRECISIONS, choose_hardware
from embedder.sources.simulation import CLASSES, observe

# The matrix products of one dinov2-small forward pass at 224 px.
GFLOP_PER_IMAGE = 12.25
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def write_images(folder: Path, count: int, dataset: Path | None) -> list[Path]:
    """Links to a dataset's first JPEGs, or simulated galaxies as 256 px JPEGs."""
    folder.mkdir()
    if dataset:
        for number, path in enumerate(sorted(dataset.resolve().rglob("*.jpg"))[:count]):
            (folder / f"{number:05d}.jpg").symlink_to(path)
    else:
        rng = np.random.default_rng(0)
        for number in range(count):
            flux = observe(CLASSES[rng.choice(list(CLASSES))], rng)[::-1].T
            picture = Image.fromarray((60 * np.arcsinh(flux / 3)).clip(0, 255).astype(np.uint8))
            picture.resize((256, 256)).save(folder / f"{number:05d}.jpg", quality=92)
    return sorted(folder.iterdir())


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


def ours(folder: Path, store: Path, precision: str) -> tuple[float, np.ndarray]:
    """All of `embed` but loading the model: listing, decoding, 16 columns, hashes, and the store."""
    loading, build = [], run.build

    def timed_build(*arguments):
        started = time.perf_counter()
        built = build(*arguments)
        loading.append(time.perf_counter() - started)
        return built

    started = time.perf_counter()
    with patch.object(run, "build", timed_build):
        skyembed.embed(folder, backbone="dinov2-small", store=store, device="cpu", precision=precision)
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
    parser.add_argument("--dataset", type=Path, help="a folder of square JPEGs (default: simulated ones)")
    parser.add_argument("--images", type=int, default=320)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--precision", default="auto")
    options = parser.parse_args()
    precision = choose_hardware("cpu", options.precision).precision
    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()

    with tempfile.TemporaryDirectory() as name:
        scratch, ratios, shares = Path(name), [], []
        files = write_images(scratch / "images", options.images, options.dataset)
        plain(model, files[:32], scratch / "plain.npy")
        skyembed.embed(files[0], backbone="dinov2-small", store=scratch / "warm.store", device="cpu")
        for number in range(options.rounds):
            theirs, expected = plain(model, files, scratch / "plain.npy")
            seconds, tokens = ours(scratch / "images", scratch / f"{number}.store", precision)
            limit, rate = matmul_gflops(PRECISIONS[precision]), len(files) / seconds
            ratios.append(theirs / seconds)
            shares.append(rate * GFLOP_PER_IMAGE / limit)
            print(f"plain {len(files) / theirs:5.1f}/s   skyembed {rate:5.1f}/s   matmul {limit:.0f} GFLOP/s")

    cosine = torch.cosine_similarity(torch.from_numpy(tokens), torch.from_numpy(expected)).mean().item()
    ratio, needed = statistics.median(ratios), 2.5 if precision == "bf16" else 1.15
    print(f"speed-up in {precision}: {ratio:.2f}× (required: {needed}×)")
    print(f"share of the measured matmul rate: {statistics.median(shares):.0%} (aim: 80%)")
    print(f"mean cosine of the class token to transformers': {cosine:.5f} (required: 0.999)")
    raise SystemExit(ratio < needed or cosine < 0.999)


if __name__ == "__main__":
    main()
