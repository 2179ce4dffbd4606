import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from astropy.io import fits
from astropy.nddata import Cutout2D
from astropy.table import Table
from astropy.wcs import WCS
from samples import flux, picture, save, wcs_header

import skyembed
from embedder.images.fits.file import FitsFile
from embedder.sources.opening import open_source
from embedder.sources.options import (
    source_options,
)
from embedder.sources.pictures import read_pixels
from skyembed import UserError
from store.objects.catalogs.catalog import read_catalog
from store.objects.catalogs.columns import ColumnNames

SKY = flux(side=200)
WORLD = WCS(wcs_header(200))


def listed(dataset, **flags):
    return open_source(dataset, source_options(**flags))


def cutouts(dataset, **flags):
    source = listed(dataset, **flags)
    return [read_pixels(source.reader, where) for where in source.locations.to_dicts()]


def at(*pixels, **columns):
    ra, dec = WORLD.pixel_to_world_values(*np.array(pixels, float).T)
    return pl.DataFrame({"ra": ra, "dec": dec, **columns})


@pytest.fixture
def tiles():
    """The left and right 120 columns of one sky."""
    Path("tiles").mkdir()
    fits.writeto("tiles/left.fits", SKY[..., :120], wcs_header(200))
    fits.writeto("tiles/right.fits", SKY[..., 80:], wcs_header(200, CRPIX1=20.5))
    return "tiles"


@pytest.mark.parametrize(
    "name",
    ["a/1.png", "./a/1.png", "a\\1.png", "d/a/1.png", "/old/d/a/1.png", "a/1", "1.png", "1", "A/1.PNG"],
)
def test_a_file_is_found_however_the_catalogue_spells_it(name):
    save("d/a/1.png")
    save("d/b/2.png")
    objects = listed("d", catalog=pl.DataFrame({"file": [name]})).objects
    assert objects.select("id", "file", "label").rows() == [("a/1", "a/1.png", "a")]


def test_missing_files_are_reported_and_never_replaced_by_a_namesake(embed, caplog):
    for name in ("a/1", "a/2", "b/2", "a/3"):
        save(f"d/{name}.png", picture("bar", len(name)))
    Path("c.csv").write_text("file,label,z\na/1.png,x,0.5\nb/3.png,x,1\n2.png,,2\n")
    caplog.set_level("INFO", "skyembed")
    result = embed("d", catalog="c.csv")
    assert [failure["id"] for failure in result.failures] == ["b/3", "2"]
    assert "file = file, label = label" in caplog.text
    assert "Left out 3 image(s)" in caplog.text
    assert skyembed.open().objects().select("label", "z").rows() == [("x", 0.5), ("x", 1), (None, 2)]
    save("d/b/3.png")
    assert skyembed.embed().embedded == 1


def test_duplicate_ids_are_named():
    save("d/a.png")
    Path("c.csv").write_text("id\na\nb\n\na\n")
    with pytest.raises(UserError, match=r"duplicate ids: a\. The first is in lines 2, 5"):
        listed("d", catalog="c.csv")


def test_a_catalogue_given_later_adds_its_columns_without_embedding(embed, store, shapes):
    result = embed(shapes, catalog=pl.DataFrame({"id": ["ring/3"], "ra": [1.5], "dec": [2.5], "z": [0.1]}))
    assert (result.embedded, result.reused) == (0, 72)
    assert skyembed.open().objects().drop_nulls("ra").select("id", "dec", "z").rows() == [
        ("ring/3", 2.5, 0.1)
    ]


def test_a_cube_extensions_band_files_and_a_mosaic_give_one_vector(embed, tiles):
    position = at((115.2, 139.7), id=["x"])
    parts = [Cutout2D(band, (115.2, 139.7), 32, WORLD) for band in SKY]
    header = parts[0].wcs.to_header()
    fits.writeto("cube.fits", np.stack([part.data for part in parts]), header)
    units = [fits.ImageHDU(part.data, header, name=band) for band, part in zip("gri", parts, strict=True)]
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto("units.fits")
    for band, part, whole in zip("gri", parts, SKY, strict=True):
        fits.writeto(f"x_{band}_sci.fits", part.data, header)
        fits.writeto(f"mosaic-{band}.fits.gz", whole, wcs_header(200))
    results = [
        embed("cube.fits"),
        embed("units.fits"),
        embed("{id}_{band}_sci.fits", store="bands.store"),
        embed(tiles, catalog=position, cutout="16arcsec"),
        embed("mosaic-{band}.fits.gz", catalog=position, cutout=32, store="mosaic.store"),
    ]
    vectors = [skyembed.open(result).embeddings()[1] for result in results]
    np.testing.assert_array_equal(vectors[1:], [vectors[0]] * 4)
    assert skyembed.similar(image="units.fits", store=results[3])["distance"][0] < 1e-4


def test_the_tile_with_most_margin_is_taken_and_edges_and_strays_are_reported(embed, tiles):
    catalog = at((110, 100), (90, 100), (3, 100), (500, 100), id=["west", "east", "edge", "stray"])
    result = embed(tiles, catalog=catalog, cutout=20)
    assert result.failures == [{"id": "stray", "reason": "is outside every tile"}]
    assert skyembed.open().objects().select("id", "file", "padded").rows() == [
        ("east", "left.fits", False),
        ("edge", "left.fits", True),
        ("west", "right.fits", False),
        ("stray", None, None),
    ]
    edge = cutouts(tiles, catalog=catalog[2], cutout=21)[0].data[::-1, :, 0]
    np.testing.assert_array_equal(edge, Cutout2D(SKY[0], (3, 100), 21, mode="partial").data)


def test_each_tile_is_opened_once_for_its_header_and_once_for_its_pixels(embed, tiles, monkeypatch):
    opened, original = [], FitsFile.__init__
    monkeypatch.setattr(
        FitsFile, "__init__", lambda self, path: (opened.append(path), original(self, path))[1]
    )
    embed(tiles, catalog=at(*np.random.default_rng(0).uniform(10, 190, (100, 2))), cutout=16)
    assert len(opened) == 4


def test_a_cutout_can_follow_a_size_column(tiles):
    table = Table(at((50, 50), (50, 90), (50, 130), Maj=[0.2, 0.01, np.nan]).to_dict(as_series=False))
    table["Maj"].unit = "arcmin"
    sides = [
        len(pixels.data) for pixels in cutouts(tiles, catalog=table, cutout="2*maj", min_cutout="5arcsec")
    ]
    assert sides == [48, 10, 10]


def test_a_moved_position_is_cut_again(embed, tiles):
    embed(tiles, catalog=at((50, 50), (60, 60), id=["a", "b"]), cutout=16)
    assert embed(tiles, catalog=at((50, 50), (70, 60), id=["a", "b"]), cutout=16).embedded == 1


def test_mistakes_with_mosaics_name_their_flags(tiles):
    with pytest.raises(UserError, match="give --cutout"):
        listed(tiles, catalog=at((50, 50)))
    with pytest.raises(UserError, match="--ra-column"):
        listed(tiles, catalog=at((5000, 50)), cutout=16)
    fits.writeto("tiles/left.weight.fits", SKY[..., :120] ** 2, wcs_header(200))
    with pytest.raises(UserError, match="cover the same sky"):
        listed(tiles, catalog=at((50, 50)), cutout=16)


def test_another_field_of_view_is_warned_of(embed, tiles, caplog):
    first = embed(tiles, catalog=at((50, 50)), cutout=16)
    embed(tiles, catalog=at((50, 50)), cutout=32, like=first, store="wide.store")
    assert "field of view 16 arcsec against 8 arcsec" in caplog.text


def test_lotss_cutouts_are_centred_on_their_peaks(real_data):
    flags = {"catalog": real_data / "fits/cat_lotss_in_mosaic.fits", "cutout": 31}
    mosaic = real_data / "fits/mosaic_lotss_P205+55.fits"
    centres = np.array([pixels.data[15, 15, 0] for pixels in cutouts(mosaic, **flags)])
    peaks = listed(mosaic, **flags).objects["Peak_flux"].to_numpy() / 1000
    assert np.median(centres / peaks) == pytest.approx(1, abs=0.05)


def test_18_digit_ids_reach_every_export(real_data, embed):
    header, *lines = (real_data / "gz2-votes.csv").read_text().splitlines()[:41]
    Path("votes.csv").write_text("\n".join([header, *lines]))
    Path("votes").mkdir()
    for line in lines:
        shutil.copy(real_data / "gz2-votes" / line.split(",")[0], "votes")
    embed("votes", catalog="votes.csv", id_column="dr7objid")
    expected = [line.split(",")[1] for line in lines]
    for suffix in ("csv", "parquet", "fits", "ecsv", "vot"):
        skyembed.open().export(f"out.{suffix}")
        assert read_catalog(f"out.{suffix}", ColumnNames()).table["id"].to_list() == expected


@pytest.mark.parametrize("blank", [np.nan, 0])
def test_a_blank_border_is_no_margin(tiles, blank):
    with fits.open("tiles/left.fits", "update") as hdus:
        hdus[0].data[:, 100:, 70:] = blank
    catalog = at((92, 150), (92, 50), (68, 150))
    assert listed(tiles, catalog=catalog, cutout=16).objects["file"].to_list() == ["left.fits"] * 2 + [
        "right.fits"
    ]
    assert [pixels.padded for pixels in cutouts(tiles, catalog=catalog, cutout=16)] == [False, True, False]


def test_two_ids_never_share_an_image_by_letter_case():
    save("d/A.png")
    assert listed("d", catalog=pl.DataFrame({"id": ["A", "a"]})).objects["file"].to_list() == ["A.png", None]


def test_a_table_with_its_own_column_names_leads_from_hint_to_hint_and_is_never_overwritten(
    run, shapes, tiny
):
    for file in list(shapes.glob("*/*")):
        file.rename(shapes / f"{file.parent.name}-{file.name}")
    rows = [
        f"{kind}-{n},{'?' if n == 0 else f'A {kind}'},{n},1,x" for kind in ("bar", "ring") for n in range(24)
    ]
    Path("mine.csv").write_text(text := "\n".join(["Source,Morphology,RA,Dec,Notes", *rows]))
    embed = ["run", "--dataset", shapes, "--catalog", "mine.csv", "--backbone", tiny, "--size", 32]
    assert "Add --id-column Source." in run("embed", *embed, code=2).err
    said = run("embed", *embed, "--id-column", "Source").err
    assert "such as Morphology, name it with --label-column" in said
    assert "not in the catalogue: blob-" in said
    assert "A bar (23), A ring (23); 2 unlabelled" in run("embed", "run", "--label-column", "Morphology").err
    run("heads", "fit", "probe", "--splits", 1)
    ranked = skyembed.predict("probe", sort="p_aring", keep="notes,RA")
    assert (ranked["prediction"][0], ranked["Notes"][0]) == ("A ring", "x")
    for command in ("heads predict probe", "analyze novelty", "store export"):
        assert "is the catalogue" in run(*command.split(), "--out", "./mine.csv", code=2).err
    Path("more.csv").write_text("id,label\nbar-1,A bar\nnobody,A bar\n")
    assert "is the catalogue" in run("store", "label", "more.csv", "--unmatched", "mine.csv", code=2).err
    assert Path("mine.csv").read_text() == text
    assert "will need --features" in run("embed", "run", "--backbone", tiny, "--size", 48).err
