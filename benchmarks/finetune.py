"""Time an epoch on the last four blocks of dinov2-small. The baseline is a plain float32 loop.

    python benchmarks/finetune.py [--dataset demo] [--size 112] [--images 128] [--rounds 3]

The baseline has its pictures in memory, flips them, and takes batches of 32 through the whole network.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measuring import seconds

import skyembed
from embedder.inference.placement import choose_placement
from embedder.models.backbone import load_backbone
from heads.tuning.context import TuningContext, request_for
from heads.tuning.plans import Plan
from heads.tuning.preparing import prepare_job
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.trainer import Trainer

BASELINE_BATCH = 32
REQUIRED_SPEEDUP_BF16 = 2.7
REQUIRED_SPEEDUP_OTHERWISE = 1.5


def baseline_loop(job: FinetuneJob) -> Callable[[], None]:
    """Return a function that trains the baseline for one epoch."""
    model = load_backbone(job.model.backbone, job.model.size).module
    device = job.hardware.device
    model.requires_grad_(False).blocks[-4:].requires_grad_()
    network = torch.nn.Sequential(model, torch.nn.Linear(model.num_features, job.y.max() + 1)).to(device)
    optimiser = torch.optim.AdamW([weight for weight in network.parameters() if weight.requires_grad], 3e-5)
    pictures = torch.from_numpy(job.pictures.read(job.split.train))
    y = torch.from_numpy(job.y[job.split.train])

    def epoch() -> None:
        for batch in torch.randperm(len(y)).split(BASELINE_BATCH):
            pixels = (pictures[batch].to(device).flip(3) / 255 - 0.45) / 0.225
            loss = torch.nn.functional.cross_entropy(network(pixels), y[batch].to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            loss.item()

    return epoch


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--dataset", default="demo")
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--images", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    plan = Plan()
    with tempfile.TemporaryDirectory() as scratch:
        store = skyembed.embed(
            options.dataset, backbone="dinov2-small", size=options.size, store=Path(scratch, "a.store")
        )
        context = TuningContext.load(
            request_for(store, plan, {}), None, choose_placement(None, None, "auto"), "10GB"
        )
        job = prepare_job(context, plan, {})
        job.folder.mkdir(parents=True)
        train = np.random.default_rng(0).permutation(job.split.train)[: options.images]
        job = replace(
            job,
            split=replace(job.split, train=train),
            pictures=job.pictures.with_cache(job.folder / "pictures", job.cache),
        )
        trainer = Trainer(job)
        baseline_epoch = baseline_loop(job)

        def epoch(view: int) -> None:
            # The length of the history decides which view the trainer takes next.
            trainer.progress.history = [{}] * (view + 1)
            trainer.progress.step = 0
            trainer.epoch()

        # Warm up both sides.
        epoch(0)
        baseline_epoch()
        times = []
        for view in range(1, min(options.rounds + 1, trainer.loader.views)):
            # A view's first epoch fills its cache, and its second epoch reads from it.
            view_epoch = partial(epoch, view)
            times.append([seconds(view_epoch), seconds(baseline_epoch), seconds(view_epoch)])
    first, baseline, cached = np.median(times, axis=0)
    whole = (trainer.loader.views * first + (plan.epochs - trainer.loader.views) * cached) / plan.epochs
    required = REQUIRED_SPEEDUP_BF16 if job.hardware.precision == "bf16" else REQUIRED_SPEEDUP_OTHERWISE
    print(f"{len(train)} images of {options.size} px, on {job.hardware.device} in {job.hardware.precision}")
    print(f"plain loop: {baseline:.2f} s")
    print(f"from cached tokens: {cached:.2f} s, {baseline / cached:.2f}× (required: {required}×)")
    print(f"while a view is being cached: {first:.2f} s, {baseline / first:.2f}×")
    print(f"mean of the default {plan.epochs} epochs: {whole:.2f} s, {baseline / whole:.2f}×")
    raise SystemExit(int(baseline / cached < required))


if __name__ == "__main__":
    main()
