"""The table of named datasets, with the files to download for each."""

from dataclasses import dataclass

from embedder.sources.public.downloads import Download

__all__ = ["PUBLIC_DATASETS", "PublicDataset"]

_GALAXYMNIST_CLASSES = ("smooth_round", "smooth_cigar", "edge_on_disk", "unbarred_spiral")


@dataclass(frozen=True)
class PublicDataset:
    """A dataset that `--dataset` knows by name.

    Attributes
    ----------
    summary : str
        The line that `embed datasets` prints.
    files : tuple of Download
        The files to download. A simulated dataset has none.
    classes : tuple of str
        The names of the classes, if the label column holds their numbers.
    sides : tuple of str
        The side of the split that each of the `files` holds, if the dataset has a fixed split.
    """

    summary: str
    files: tuple[Download, ...] = ()
    classes: tuple[str, ...] = ()
    sides: tuple[str, ...] = ()


def _galaxymnist(size: int, train: tuple[str, str], test: tuple[str, str]) -> PublicDataset:
    """Describe GalaxyMNIST at `size` pixels. `train` and `test` are each a Dropbox key and an MD5 digest."""
    files = tuple(
        Download(f"https://dl.dropboxusercontent.com/s/{key}/{side}_dataset.hdf5.gz", f"md5:{digest}")
        for side, (key, digest) in (("train", train), ("test", test))
    )
    summary = f"GalaxyMNIST at {size} px: four classes from Galaxy Zoo, with a fixed test side"
    return PublicDataset(summary, files, _GALAXYMNIST_CLASSES, ("train", "test"))


PUBLIC_DATASETS = {
    "demo": PublicDataset("360 simulated gri cutouts: ellipticals, lenses, spirals and five oddities"),
    "demo-blurred": PublicDataset("360 others of the same kinds, in 1.6 times the seeing"),
    "demo-redshifts": PublicDataset("360 simulated ugriz cutouts, of which 300 have a redshift"),
    "galaxy10": PublicDataset(
        "Galaxy10 DECaLS: 17,736 galaxies in ten classes from Galaxy Zoo, compiled by Leung and Bovy; 2.5 GB",
        (
            Download(
                "https://zenodo.org/records/10845026/files/Galaxy10_DECals.h5",
                "sha256:19aefc477c41bb7f77ff07599a6b82a038dc042f889a111b0d4d98bb755c1571",
            ),
        ),
    ),
    "galaxymnist": _galaxymnist(
        64,
        train=("5a14de0o7slyif9", "e408ae294e9b975482dc1abffeb373a6"),
        test=("5rza12nn24cwd2k", "7a940e4cea64a8b7cb60339098f74490"),
    ),
    "galaxymnist-224": _galaxymnist(
        224,
        train=("xenuo0ekgyi10ru", "3391dcddac14d5b4055db73fb600ae63"),
        test=("lczri4sb4bbcgyh", "fb272c4e94000b4d99a09d638977b0b9"),
    ),
}
