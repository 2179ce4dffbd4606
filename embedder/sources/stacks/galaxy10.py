"""The layout of the Galaxy10 DECaLS file."""

__all__ = ["GALAXY10_CLASSES", "GALAXY10_CLASS_COLUMN", "GALAXY10_NUMBER_COLUMNS"]

GALAXY10_CLASS_COLUMN = "ans"
"""The column that holds each galaxy's class, as an index into `GALAXY10_CLASSES`."""

GALAXY10_NUMBER_COLUMNS = ("ra", "dec", "redshift", "pxscale")

GALAXY10_CLASSES = (
    "disturbed",
    "merging",
    "round_smooth",
    "in_between_round_smooth",
    "cigar_shaped_smooth",
    "barred_spiral",
    "unbarred_tight_spiral",
    "unbarred_loose_spiral",
    "edge_on_without_bulge",
    "edge_on_with_bulge",
)
