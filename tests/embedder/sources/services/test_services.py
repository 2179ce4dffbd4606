"""Each cutout service gives the right pixels, and fails the rows for which it has none."""

import numpy as np
import polars as pl
import pytest
from astropy.io import fits
from mock_services import MockSky, Reply, band_image, fits_bytes, targets

import skyembed
from embedder.images.pixels import BadImage
from embedder.sources.dataset import open_dataset
from embedder.sources.options import source_options

SERVICES = {
    "legacy": ("legacy:ls-dr10", "g,r,i"),
    "ps1": ("ps1", "g,r,i"),
    "hips": ("hips:CDS/P/X/i,CDS/P/X/g,CDS/P/X/r", None),
    "sia": ("sia:https://archive.invalid/sia", "g,r,i"),
}


@pytest.fixture
def opened(sky):
    def call(dataset, catalog, **options):
        options = {"cutout": "8arcsec", "service_url": sky.url, **options}
        return open_dataset(dataset, source_options(catalog=catalog, **options))

    return call


def pixels_of(data, row):
    return data.picture(data.source.locations.row(row, named=True)).pixels


def reason_of(data, row):
    with pytest.raises(BadImage) as failure:
        data.picture(data.source.locations.row(row, named=True)).image()
    return str(failure.value)


@pytest.mark.parametrize(
    ("service", "sent", "kept"), [("legacy", 31, 31), ("ps1", 32, 32), ("hips", 224, 224), ("sia", 43, 40)]
)
def test_the_bands_run_from_blue_to_red_with_north_up_at_the_position(opened, service, sent, kept):
    dataset, bands = SERVICES[service]
    pixels = pixels_of(opened(dataset, targets(2), bands=bands), 1)
    assert pixels.bands == ("g", "r", "i")
    assert (pixels.ra, pixels.dec) == pytest.approx((11, 0.5), abs=0.3 / 3600)
    assert pixels.field_of_view == pytest.approx(8, abs=0.2)
    whole = np.dstack([band_image(11, 0.5, band, sent) for band in "gri"])
    starts = range(sent - kept + 1)
    crops = (whole[row : row + kept, column : column + kept][::-1] for row in starts for column in starts)
    assert any(np.array_equal(pixels.data, crop) for crop in crops)


@pytest.mark.parametrize("service", SERVICES)
def test_a_position_off_the_survey_or_short_of_a_band_fails_and_is_not_asked_for_again(sky, embed, service):
    dataset, bands = SERVICES[service]
    catalog = pl.DataFrame({"id": list("abcde"), "ra": [1, 2, 3, None, 5], "dec": [-70, 0, 50, None, 1]})
    catalog.write_csv("targets.csv")
    result = embed(dataset, catalog="targets.csv", cutout="8arcsec", bands=bands, service_url=sky.url)
    reasons = {failure["id"]: failure["reason"] for failure in result.failures}
    assert result.store == "targets.store"
    assert "outside the survey" in reasons.pop("a")
    assert reasons.pop("d") == "has no position"
    if service != "hips":
        assert "no band i" in reasons.pop("c")
    assert reasons == {}
    asked = len(sky.requests)
    assert embed(size=48).failures == result.failures
    assert len(sky.requests) == asked


@pytest.mark.parametrize("service", SERVICES)
@pytest.mark.parametrize(
    ("trap", "reason"),
    [
        ("page", "but: Try later"),
        ("truncated", "cut short"),
        ("clamped", "10 × 10 pixels in place of"),
        ("blank", "blank"),
        ("elsewhere", "from the position|outside"),
    ],
)
def test_a_wrong_reply_with_status_200_is_never_a_picture(sky, opened, service, trap, reason):
    dataset, bands = SERVICES[service]
    data = opened(dataset, targets(2), bands=bands)

    def spoil(request):
        is_second = request.query.get("ra", request.query.get("CIRCLE", "")).startswith("11")
        if not is_second or request.endpoint == "ps1filenames.py":
            return None
        body = getattr(sky, "_" + request.endpoint.replace(".", "_"))(request.query).body
        [hdu] = fits.HDUList.fromstring(body)
        cards = {key: hdu.header[key] for key in hdu.header["BAND*"]}
        place = {"dec": 0.5, "scale": 3600 * hdu.header["CDELT2"], **cards}
        return Reply(
            200,
            {
                "page": b"<html><p>Try later</p></html>",
                "truncated": body[:3500],
                "clamped": fits_bytes(hdu.data[..., :10, :10], 11, **place),
                "blank": fits_bytes(hdu.data * 0, 11, **place),
                "elsewhere": fits_bytes(hdu.data, 11.1, **place),
            }[trap],
        )

    sky.trap = spoil
    with pytest.raises(BadImage, match=reason):
        pixels_of(data, 1)


def test_the_legacy_service_gives_what_its_files_would(sky, embed):
    catalog = targets(4)
    embed(
        "Legacy:LS-DR10",
        catalog=catalog,
        cutout=32,
        service_url=f"{sky.url}/viewer/cutout.fits",
        store="a.store",
    )
    assert {request.query["bands"] for request in sky.requests} == {"grz"}
    for name, request in zip(
        catalog["id"], sorted(sky.requests, key=lambda one: one.query["ra"]), strict=True
    ):
        with open(f"{name}.fits", "wb") as file:
            file.write(sky.answer(request).body)
    embed("*.fits", store="b.store")
    assert np.array_equal(skyembed.open("a.store").embeddings()[1], skyembed.open("b.store").embeddings()[1])


def test_sizes_come_from_a_column_and_one_that_would_be_clamped_is_not_asked_for(sky, opened):
    data = opened("legacy:ls-dr10", targets(3, R=[4, 500, None]), cutout="2*r", bands="z")
    assert pixels_of(data, 0).data.shape == (31, 31, 1)
    assert "at most 3,000" in reason_of(data, 1)
    assert "no size" in reason_of(data, 2)
    assert len(sky.requests) == 1


def test_a_hips_in_colour_is_a_picture(opened):
    data = opened("hips:CDS/P/X/color", targets(2).with_columns(dec=pl.Series([0, -70])))
    red = (band_image(10, 0, "z", 224) + 9).astype(np.uint8)
    assert np.array_equal(pixels_of(data, 0).data[..., 0], red[::-1])
    assert "blank" in reason_of(data, 1)


def test_sia_cuts_from_the_nearest_coadd_and_holds_objects_to_the_usual_bands(sky, opened):
    data = opened(
        f"sia:{sky.url}/sia",
        targets(4).with_columns(dec=pl.Series([50, 0, 0, 0])),
        cutout="3arcsec",
        service_url=None,
    )
    assert {request.query["ID"] for request in sky.requests if request.endpoint == "sync"} == {
        f"coadd-{band}" for band in "griz"
    }
    assert pixels_of(data, 1).bands == ("475nm", "620nm", "755nm", "870nm")
    assert "where the others have" in reason_of(data, 0)


def test_sia_never_mixes_collections_or_downloads_a_whole_image(sky, opened):
    sky.collections = ["deep", "wide"]
    with pytest.raises(skyembed.UserError, match=r"deep, wide.*COLLECTION=deep"):
        opened(f"sia:{sky.url}/sia", targets(1), bands="r")
    assert opened(f"sia:{sky.url}/sia?COLLECTION=wide", targets(1), bands="r").rendering.found_bands == "r"
    sky.has_soda = False
    with pytest.raises(skyembed.UserError, match="no SODA"):
        opened(f"sia:{sky.url}/sia?COLLECTION=deep", targets(1), bands="r")
    assert "whole" not in {request.endpoint for request in sky.requests}


def test_a_token_goes_only_to_its_own_host_and_is_never_kept_or_shown(sky, run, tiny, monkeypatch, tmp_path):
    targets(2).write_csv("targets.csv")
    command = [
        "embed",
        "run",
        "--dataset",
        f"sia:{sky.url}/sia",
        "--catalog",
        "targets.csv",
        "--cutout",
        "8arcsec",
    ]
    command += ["--bands", "r", "--backbone", tiny, "--size", 32]
    with MockSky() as other:
        sky.links_url = other.url
        other.url = sky.url

        def guard(request):
            if request.headers["Authorization"] != "Bearer s3cret":
                return Reply(401)
            if request.query.get("CIRCLE", "").startswith("11"):
                return Reply(400, f"Bad request with {request.headers['Authorization']}".encode())
            if request.endpoint == "capabilities":
                return Reply(302, headers={"Location": f"{sky.links_url}/capabilities"})
            return None

        sky.trap = guard
        assert "put that in SKYEMBED_TOKEN_127_0_0_1" in run(*command, code=2).err
        monkeypatch.setenv("SKYEMBED_TOKEN_127_0_0_1", "s3cret")
        done = run(*command)
    assert "1 embedded" in done.out
    assert "Bad request with Bearer …" in done.err
    assert {request.endpoint for request in other.requests} == {"capabilities", "links"}
    assert not any(request.headers["Authorization"] for request in other.requests)
    assert not any(b"s3cret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        ("legacy:ls-dr10&size=9", {}, "Name a layer"),
        ("legacy:nope", {}, "no such layer"),
        ("legacy:ls-dr10", {"cutout": None}, "needs positions and a size"),
        ("legacy:ls-dr10", {"bands": "g,q"}, "no band q"),
        ("ps1", {"bands": "u"}, "has the bands g, r, i, z, y"),
        ("hips:DSS2", {}, "whole id"),
        ("hips:CDS/P/unknown", {}, "Unknown HiPS"),
        ("hips:CDS/P/X/g", {"cutout": 64}, "Give an angle"),
        ("sia:https://me:pass@archive.invalid/sia", {}, "holds a secret"),
        ("ps1", {"service_url": "file:///etc"}, "starts with https"),
    ],
)
def test_a_mistake_is_named_after_few_requests(sky, opened, dataset, options, message):
    with pytest.raises(skyembed.UserError, match=message):
        opened(dataset, targets(12), **options)
    assert len(sky.requests) <= 12


def test_a_function_is_a_source_whose_store_needs_it_no_more(sky, embed, monkeypatch):
    calls = []

    def fetch(ra, dec, arcsec):
        calls.append((ra, arcsec))
        if ra == 12:
            raise LookupError("no such patch")
        cube = np.array([band_image(ra, dec, band, 32) for band in "gri"])
        return None if ra == 13 else fits.ImageHDU(cube, fits.Header({"BANDS": "gri"}))

    dataset = skyembed.register_source("butler", fetch)
    result = embed(dataset, catalog=targets(4), cutout="0.5arcmin")
    assert [failure["reason"] for failure in result.failures] == [
        "the function raised LookupError: no such patch",
        "is outside the survey",
    ]
    assert calls.count((11, 30)) == 1
    monkeypatch.setattr("embedder.sources.services.plugged_in._registered", {})
    assert skyembed.similar("t0", out="sheet.png")["id"].to_list() == ["t1"]
    with pytest.raises(skyembed.UserError, match="register_source"):
        skyembed.similar(coord="200,5")
