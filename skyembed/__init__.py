"""Embed astronomical images once, then classify and search them in seconds.

Only the names in `__all__` are public. The packages behind them may change.
"""

import importlib
import importlib.util
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from analysis.diagnostics.explain import explain
    from analysis.diagnostics.stress import stress
    from analysis.discovery.cluster import cluster
    from analysis.discovery.pick import pick
    from analysis.duplicates.pairs import duplicates
    from analysis.reporting.report import report
    from analysis.samp.sending import send
    from analysis.search.novelty import novelty
    from analysis.search.rank import rank
    from analysis.search.similar import similar
    from analysis.viewer.serving import serve
    from embedder.adapt import adapt
    from embedder.distil import distil
    from embedder.embed import embed
    from embedder.notebook import show
    from embedder.preview import preview
    from embedder.sources.services.plugged_in import register_source
    from heads.audit import audit
    from heads.auto import auto
    from heads.bundle import bundle
    from heads.compare import compare, list_heads
    from heads.finetune import finetune
    from heads.fit import fit
    from heads.predict import predict
    from heads.selection import selection
    from heads.sweep import sweep
    from store.api import open
    from store.import_vectors import import_vectors
    from store.messages.errors import DamageError, UserError

__all__ = [
    "DamageError",
    "UserError",
    "adapt",
    "audit",
    "auto",
    "bundle",
    "cluster",
    "compare",
    "distil",
    "duplicates",
    "embed",
    "explain",
    "finetune",
    "fit",
    "import_vectors",
    "list_heads",
    "novelty",
    "open",
    "pick",
    "predict",
    "preview",
    "rank",
    "register_source",
    "report",
    "selection",
    "send",
    "serve",
    "show",
    "similar",
    "stress",
    "sweep",
]

_HOMES = {
    "DamageError": "store.messages.errors",
    "UserError": "store.messages.errors",
    "adapt": "embedder.adapt",
    "audit": "heads.audit",
    "auto": "heads.auto",
    "bundle": "heads.bundle",
    "cluster": "analysis.discovery.cluster",
    "compare": "heads.compare",
    "distil": "embedder.distil",
    "duplicates": "analysis.duplicates.pairs",
    "embed": "embedder.embed",
    "explain": "analysis.diagnostics.explain",
    "finetune": "heads.finetune",
    "fit": "heads.fit",
    "import_vectors": "store.import_vectors",
    "list_heads": "heads.compare",
    "novelty": "analysis.search.novelty",
    "open": "store.api",
    "pick": "analysis.discovery.pick",
    "predict": "heads.predict",
    "preview": "embedder.preview",
    "rank": "analysis.search.rank",
    "register_source": "embedder.sources.services.plugged_in",
    "report": "analysis.reporting.report",
    "selection": "heads.selection",
    "send": "analysis.samp.sending",
    "serve": "analysis.viewer.serving",
    "show": "embedder.notebook",
    "similar": "analysis.search.similar",
    "stress": "analysis.diagnostics.stress",
    "sweep": "heads.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'skyembed' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__


def _check_not_shadowed(package: str) -> None:
    found = importlib.util.find_spec(package)
    home = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    ours = os.path.join(home, package, "__init__.py")
    if found is not None and os.path.realpath(found.origin or "") != ours:
        raise ImportError(
            f"{found.origin or package} shadows skyembed's own package `{package}`. "
            "Rename it, or start Python in another folder."
        )


for _package in ("store", "cluster", "embedder", "heads", "analysis"):
    _check_not_shadowed(_package)
