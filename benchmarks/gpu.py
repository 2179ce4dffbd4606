"""Time the engine on a GPU. The baseline is a plain float32 loop.

    python benchmarks/gpu.py [--model vit_base_patch14_dinov2] [--batch-sizes 128,256,512]

The script needs only torch and timm, and uses random weights.
Pictures start in the host's memory and features end there, so transfers count and decoding does not.
"""

import argparse
import sys
import time
from collections import deque
from pathlib import Path

import numpy as np
import timm
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from embedder.inference.engine import Engine
from embedder.inference.hardware import PRECISIONS, Hardware, choose_hardware
from embedder.models.backbone import load_backbone
from embedder.models.network import Network

MATMUL_REPEATS = 20


def time_baseline(
    model: torch.nn.Module, pictures: np.ndarray, device: str, seconds: float
) -> tuple[float, np.ndarray]:
    """Return the images per second and the class tokens of float32 batches, normalised on the host."""
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))

    def step() -> np.ndarray:
        batch = (torch.from_numpy(pictures).permute(0, 3, 1, 2) / 255 - mean) / std
        with torch.inference_mode():
            return model(batch.to(device)).cpu().numpy()

    model.to(device)
    tokens = step()
    started = time.perf_counter()
    count = 0
    while time.perf_counter() - started < seconds:
        count += len(step())
    return count / (time.perf_counter() - started), tokens


def time_engine(
    network: Network, hardware: Hardware, pictures: np.ndarray, seconds: float
) -> tuple[float, int, np.ndarray]:
    """Return the engine's images per second, its final batch size, and the last layer's class tokens."""
    engine = Engine(network, hardware, torch.get_num_threads())
    batch = [pictures[number % len(pictures)] for number in range(engine.batch_size)]
    warm_up = [engine.submit(batch) for _ in range(2 * engine.lanes)]
    for future in warm_up:
        features = future.result()
    started = time.perf_counter()
    count = 0
    running = deque(engine.submit(batch) for _ in range(engine.lanes + 1))
    while running:
        count += len(running.popleft().result())
        if time.perf_counter() - started < seconds:
            running.append(engine.submit(batch))
    rate = count / (time.perf_counter() - started)
    engine.close()
    parts = dict(
        zip(network.columns, np.hsplit(features, np.cumsum([*network.columns.values()])[:-1]), strict=True)
    )
    return rate, engine.batch_size, parts[f"{network.layer_outputs.layers[-1]}.cls"][: len(pictures)]


def matmul_flops(device: str, dtype: torch.dtype) -> float:
    """Return the FLOP/s that the device reaches on large square matrix products."""
    side = 2048 if device == "cpu" else 8192
    square = torch.randn(side, side, device=device).to(dtype)
    (square @ square)[0, 0].item()  # Warm up. Reading a value waits for the device to finish.
    started = time.perf_counter()
    for _ in range(MATMUL_REPEATS):
        product = square @ square
    product[0, 0].item()
    return MATMUL_REPEATS * 2 * side**3 / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="vit_base_patch14_dinov2", help="a timm ViT with a class token")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--batch-sizes", default="0", help="0 is the engine's own choice")
    parser.add_argument("--seconds", type=float, default=5, help="for each timing")
    options = parser.parse_args()
    best = choose_hardware(options.device, options.precision)
    print(torch.cuda.get_device_name(best.device) if best.kind == "cuda" else f"No CUDA: using {best.device}")

    model = timm.create_model(options.model, img_size=224, num_classes=0).eval()
    tokens = model.patch_embed.num_patches + model.num_prefix_tokens
    width = model.embed_dim
    flop = len(model.blocks) * tokens * (24 * width**2 + 4 * tokens * width)
    limit = matmul_flops(best.device, PRECISIONS[best.precision])
    pictures = np.random.default_rng(0).integers(0, 256, (32, 224, 224, 3), dtype=np.uint8)
    baseline, expected = time_baseline(model, pictures, best.device, options.seconds)
    print(f"plain float32: {baseline:,.1f} images/s; matmul in {best.precision}: {limit / 1e12:.2f} TFLOP/s")
    for batch_size in map(int, options.batch_sizes.split(",")):
        for compile in (False, True):
            torch.compiler.reset()
            hardware = Hardware(best.device, best.precision, batch_size or None, compile)
            network = Network(load_backbone(model, 224), 224)
            rate, used, found = time_engine(network, hardware, pictures, options.seconds)
            cosine = torch.cosine_similarity(
                torch.from_numpy(found), torch.from_numpy(expected[: len(found)])
            )
            print(
                f"batch {used:4d}, {'compiled' if compile else 'eager':8s}: {rate:9,.1f} images/s, "
                f"{rate / baseline:5.2f}× plain, {rate * flop / limit:4.0%} of matmul, "
                f"cosine {cosine.mean():.5f}"
            )


if __name__ == "__main__":
    main()
