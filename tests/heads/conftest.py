from pathlib import Path

import pytest
from samples import write_crowded

import skyembed


@pytest.fixture
def hard(copy_of, embed):
    """A store of 180 pictures in `crowded`, on which a probe falls short."""
    copy_of("hard", lambda: embed(write_crowded(Path("crowded"), 60)))
    return Path("crowded.store")


@pytest.fixture
def small(copy_of, embed):
    """A store of 48 pictures in `crowded`, with one pool, for tests of everything but what is learnt."""
    copy_of("small", lambda: embed(write_crowded(Path("crowded"), 16), pools="core"))
    return Path("crowded.store")


@pytest.fixture
def tuned(copy_of, embed, finetune):
    """A store of the pictures of `hard`, with one pool and the head `finetuned` of a plain `finetune()`."""
    copy_of("tuned", lambda: finetune(store=embed(write_crowded(Path("crowded"), 60), pools="core")))
    return Path("crowded.store")


@pytest.fixture(scope="session")
def finetune():
    """`skyembed.finetune`, briefly, at a rate that suits the tiny backbone."""
    return lambda **options: skyembed.finetune(
        **{
            "epochs": 2,
            "learning_rate": 3e-4,
            "augment": "flips",
            "batch_size": 16,
            "views": 1,
            "precision": "fp32",
            **options,
        }
    )
