"""`embed datasets`: list the public datasets and the cutout services."""

from store.messages.printing import print_json, print_table
from store.options.flags import JsonFlag

__all__ = ["command"]

_SERVICES = {
    "legacy:LAYER": "cutouts of the Legacy Surveys, as in legacy:ls-dr10, at a --catalog's positions",
    "ps1": "cutouts of Pan-STARRS 1",
    "hips:ID,…": "cutouts of HiPS surveys, as in hips:CDS/P/DSS2/red, or of a HiPS folder",
    "sia:URL": "cutouts from a service with SIA2 and SODA, such as Rubin's",
}


def command(json: JsonFlag = False) -> None:
    """List the datasets that --dataset knows by name."""
    from embedder.sources.public.datasets import PUBLIC_DATASETS

    summaries = {name: dataset.summary for name, dataset in PUBLIC_DATASETS.items()}
    if json:
        return print_json({"datasets": summaries, "services": _SERVICES})
    print_table(["dataset", "what it is"], (summaries | _SERVICES).items())
