import itertools
from pathlib import Path

import numpy as np
import pytest
from samples import save

from embedder.models.sentences import DEFAULT_TEXT_MODEL, embed_sentences
from heads.uegmc.classes.definitions import define
from heads.uegmc.classes.symbols import SYMBOLS, draw
from skyembed import UserError

KNOWN = {
    "galaxy10": [
        "Disturbed Galaxies",
        "Merging Galaxies",
        "Round Smooth Galaxies",
        "In-between Round Smooth Galaxies",
        "Cigar Shaped Smooth Galaxies",
        "Barred Spiral Galaxies",
        "Unbarred Tight Spiral Galaxies",
        "Unbarred Loose Spiral Galaxies",
        "Edge-on Galaxies without Bulge",
        "Edge-on Galaxies with Bulge",
    ],
    "galaxy_mnist": ["smooth_round", "smooth_cigar", "edge_on_disk", "unbarred_spiral"],
    "gz2": ["completely_round_smooth", "in_between_smooth", "cigar_shaped_smooth", "edge_on", "spiral"],
}


def defined(text, classes=("disc", "ring", "blob"), **options):
    Path("classes.toml").write_text(text)
    return define(classes, "classes.toml", **options)


@pytest.mark.parametrize("classes", KNOWN.values(), ids=KNOWN)
def test_the_usual_sets_are_known_by_their_class_names(classes):
    found = define(classes)
    assert len(set(found.descriptions.values())) == len(classes)
    assert len({symbol.tobytes() for symbol in found.symbols.values()}) == len(classes)
    assert set(classes) - {name for step in found.steps for name in step} <= {"Cigar Shaped Smooth Galaxies"}


def test_no_two_symbols_look_alike():
    drawn = {name: draw(name).astype(int) for name in SYMBOLS}
    for a, b in itertools.combinations(SYMBOLS, 2):
        assert (np.abs(drawn[a] - drawn[b]) > 30).mean() > 0.005, (a, b)


def test_a_file_gives_descriptions_symbols_and_paths():
    save("ring.png")
    found = defined(
        'paths = [["Disc", "ring", "blob", "dust"]]\n'
        '[classes.RING]\ndescription = "A ring."\nsymbol = "ring.png"\n'
        '[classes.blob]\nsymbol = "round"',
        dropped=["dust"],
    )
    assert found.steps == [("disc", "ring"), ("ring", "blob")]
    assert found.descriptions == {"ring": "A ring."}
    assert {name: symbol.shape[0] for name, symbol in found.symbols.items()} == {"ring": 40, "blob": 256}


def test_a_file_replaces_only_what_it_gives():
    found = defined('[classes.spiral]\ndescription = "Arms."', KNOWN["gz2"])
    assert found.descriptions == define(KNOWN["gz2"]).descriptions | {"spiral": "Arms."}
    assert found.steps == define(KNOWN["gz2"]).steps


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('paths = [["disc", "rign"]]', 'A path .* unknown class "rign".*ring'),
        ('[classes.star]\ndescription = "A star."', 'unknown class "star".*disc, ring, blob'),
        ('paths = [["disc"]]', "two or more classes"),
        ('paths = [["disc", "disc"]]', "to itself"),
        ('[classes.disc]\npaths = [["disc", "ring"]]', "top of the file"),
        ('[classes.disc]\ndescripton = "A disc."', "description"),
        ("[classes.disc]\ndescription = 3", "text in quotes"),
        ('[classes.disc]\nsymbol = "absent.png"', "no picture"),
        ('[classes.disc]\nsymbol = "round"\n[classes.Disc]\nsymbol = "oval"', "twice"),
        ('[disc]\ndescription = "A disc."', r"write \[classes.disc\]"),
        ("paths = [[0, 1]]", "in quotes"),
        ("paths = [disc]", "classes.toml"),
    ],
)
def test_mistakes_in_the_file_are_named(text, message):
    with pytest.raises(UserError, match=message):
        defined(text)


def test_sentences_of_like_meaning_get_like_vectors():
    a, b, c = embed_sentences(
        DEFAULT_TEXT_MODEL, ["A smooth round galaxy.", "A featureless circular galaxy.", "Two stars collide."]
    )
    assert np.linalg.norm(a - b) < np.linalg.norm(a - c)
    with pytest.raises(UserError, match="not a text model"):
        embed_sentences(".", ["A galaxy."])
    with pytest.raises(UserError, match="no folder"):
        embed_sentences("./absent", ["A galaxy."])


def test_a_symbol_that_is_black_on_nothing_is_refused():
    save("ring.png", np.dstack([np.zeros((8, 8, 3), np.uint8), 255 * np.eye(8, dtype=np.uint8)]))
    with pytest.raises(UserError, match="blank"):
        defined('[classes.ring]\nsymbol = "ring.png"')
