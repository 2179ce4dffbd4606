"""Embed astronomical images once, then classify and search them in seconds.

Only the names in `__all__` are public. The packages behind them may change.
"""

import importlib
import importlib.util
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from analysis.duplicates import duplicates
    from analysis.explain import explain
    from analysis.novelty import novelty
    from analysis.rank import rank
    from analysis.reporting.report import report
    from analysis.similar import similar
    from analysis.stress import stress
    from analysis.viewer.serving import serve
    from embedder.embed import embed
    from embedder.preview import preview
    from heads.comparison import compare, list_heads
    from heads.fitting import fit
    from heads.prediction import predict
    from heads.sweeping import sweep
    from heads.tuning.auto import auto
    from heads.tuning.finetuning import finetune
    from store.api import open
    from store.import_vectors import import_vectors
    from store.messages.errors import DamageError, UserError

__all__ = [
    "DamageError",
    "UserError",
    "auto",
    "compare",
    "duplicates",
    "embed",
    "explain",
    "finetune",
    "fit",
    "import_vectors",
    "list_heads",
    "novelty",
    "open",
    "predict",
    "preview",
    "rank",
    "report",
    "serve",
    "similar",
    "stress",
    "sweep",
]

_HOMES = {
    "DamageError": "store.messages.errors",
    "UserError": "store.messages.errors",
    "auto": "heads.tuning.auto",
    "compare": "heads.comparison",
    "duplicates": "analysis.duplicates",
    "embed": "embedder.embed",
    "explain": "analysis.explain",
    "finetune": "heads.tuning.finetuning",
    "fit": "heads.fitting",
    "import_vectors": "store.import_vectors",
    "list_heads": "heads.comparison",
    "novelty": "analysis.novelty",
    "open": "store.api",
    "predict": "heads.prediction",
    "preview": "embedder.preview",
    "rank": "analysis.rank",
    "report": "analysis.reporting.report",
    "serve": "analysis.viewer.serving",
    "similar": "analysis.similar",
    "stress": "analysis.stress",
    "sweep": "heads.sweeping",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'skyembed' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__


def _check_not_shadowed(package: str) -> None:
    found = importlib.util.find_spec(package)
    ours = os.path.join(os.path.dirname(os.path.realpath(__file__)), package, "__init__.py")
    if found is not None and os.path.realpath(found.origin or "") != ours:
        raise ImportError(
            f"{found.origin or package} shadows skyembed's own package `{package}`. "
            "Rename it, or start Python in another folder."
        )


for _package in ("store", "cluster", "embedder", "heads", "analysis"):
    _check_not_shadowed(_package)
