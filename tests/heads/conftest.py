from pathlib import Path

import pytest
from samples import write_crowded

import skyembed


@pytest.fixture
def hard(embed, tmp_path):
    """A store on which a probe falls short."""
    return Path(embed(write_crowded(tmp_path / "crowded", 60)).store)


@pytest.fixture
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
