"""`embed datasets`: list the public datasets that have names."""

from store.messages.printing import print_json, print_table
from store.options.flags import JsonFlag

__all__ = ["command"]


def command(json: JsonFlag = False) -> None:
    """List the datasets that --dataset knows by name."""
    from embedder.sources.public.datasets import PUBLIC_DATASETS

    summaries = {name: dataset.summary for name, dataset in PUBLIC_DATASETS.items()}
    if json:
        return print_json({"datasets": summaries})
    print_table(["dataset", "what it is"], summaries.items())
