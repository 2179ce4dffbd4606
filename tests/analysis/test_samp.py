"""Sending tables over SAMP."""

from pathlib import Path

import polars as pl
import pytest

import skyembed


def test_a_table_arrives_with_its_ids_as_text_and_the_positions_of_the_store(topcat, run, embed, shapes):
    embed(shapes, catalog=pl.DataFrame({"id": ["ring/1", "bar/2"], "ra": [1.5, 2.5], "dec": [-1.0, 1.0]}))
    Path("best.csv").write_text("id,distance,note\nbar/2,0.25,<b>&\n007,0.5,\n")
    assert run("analyze", "send", "best.csv", "--to", "TOP", "--json").json == {"programs": ["topcat"]}
    [message] = topcat.loaded
    table = message["table"]
    assert message["name"] == "best.csv"
    assert list(table["id"]) == ["bar/2", "007"]
    assert (table["distance"][0], table["note"][0], table["ra"][0]) == (0.25, "<b>&", 2.5)
    assert table["ra"].info.meta["ucd"].startswith("pos.eq.ra")

    with pytest.raises(skyembed.UserError, match="Choose --to from: topcat"):
        skyembed.send("best.csv", to="aladin")
    topcat.refusal = "out of memory"
    with pytest.raises(skyembed.UserError, match=r"topcat \(out of memory"):
        skyembed.send("best.csv")


def test_without_a_hub_it_says_what_to_start_and_contacts_nobody(monkeypatch):
    opened = []
    monkeypatch.setattr("pyvo.samp.utils.urlopen", lambda *arguments, **_: opened.append(arguments))
    with pytest.raises(skyembed.UserError, match="Start TOPCAT"):
        skyembed.send(pl.DataFrame({"id": ["a"]}))
    assert opened == []
