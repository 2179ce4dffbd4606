"""Fetching is polite, happens once, and stops when the service is down."""

import itertools
import subprocess
import time
from email.utils import formatdate
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from mock_services import MockSky, Reply, fits_bytes, targets
from samples import script

import skyembed
from embedder.sources.services import client


@pytest.fixture
def fetch(sky, embed):
    def call(count, **options):
        catalog = targets(count, label=["round", "long"] * (count // 2))
        catalog.write_csv("targets.csv")
        options = {"catalog": "targets.csv", "cutout": 24, "service_url": sky.url, **options}
        return embed("legacy:ls-dr10", **options)

    return call


def asked(sky):
    return [float(request.query["ra"]) for request in sky.requests]


def command(sky, tiny, *more):
    source = ["--dataset", "legacy:ls-dr10", "--catalog", "targets.csv", "--cutout", "24"]
    return ["run", *source, "--service-url", sky.url, "--backbone", tiny, "--size", "32", *more]


def test_each_cutout_is_asked_for_once_on_two_connections_by_a_client_that_names_itself(sky, fetch):
    sky.latency = 0.03
    assert fetch(20).embedded == 20
    assert sorted(asked(sky)) == list(range(10, 30))
    assert sky.most_at_once == 2
    assert all(request.headers["User-Agent"].startswith("skyembed/") for request in sky.requests)


def test_the_store_answers_without_the_service_or_the_catalogue(sky, fetch, embed, served_picture):
    fetch(40)
    sky.trap = lambda request: Reply(503)
    assert embed(size=48, name="second").embedded == 40
    Path("targets.csv").unlink()
    skyembed.fit(splits=1, features="second")
    skyembed.similar("t0", out="sheet.png", features="second")
    assert served_picture("t3", features="second").startswith(b"\xff\xd8")
    assert len(sky.requests) == 40


@pytest.fixture
def served_picture():
    import httpx

    def call(object_id, **options):
        with skyembed.serve(port=0, **options) as viewer:
            return httpx.get(
                viewer.url.replace("/?", f"/api/picture?id={object_id}&"), trust_env=False
            ).content

    return call


def test_a_damaged_or_misplaced_cutout_is_fetched_again(sky, fetch, embed):
    first = skyembed.open(fetch(4)).embeddings()[1]
    flipped, cut, replaced, other = sorted(Path(".cache").rglob("*.zip"))
    content = bytearray(flipped.read_bytes())
    content[5000] ^= 1
    flipped.write_bytes(content)
    cut.write_bytes(cut.read_bytes()[:-30])
    replaced.write_bytes(other.read_bytes())
    assert (skyembed.open(fetch(4, store="again.store")).embeddings()[1] == first).all()
    assert len(sky.requests) == 7


def test_a_corrected_position_is_fetched_and_a_mirror_is_asked_only_for_what_is_new(sky, fetch, embed):
    fetch(4)
    pl.read_csv("targets.csv").with_columns(ra=pl.Series([10.0, 11, 12, 99])).write_csv("targets.csv")
    with MockSky() as mirror:
        assert embed(service_url=mirror.url).embedded == 1
        assert embed(size=48).embedded == 4
    assert asked(mirror) == [99]


@pytest.mark.parametrize("as_date", [False, True])
def test_all_connections_keep_the_pause_that_is_asked_for(sky, fetch, as_date):
    until = []

    def throttle(request):
        if request.query["ra"] == "11.0" and not until:
            until.append(int(request.time) + 2 if as_date else request.time + 1)
            return Reply(429, headers={"Retry-After": formatdate(until[0], usegmt=True) if as_date else 1})
        return None

    sky.trap = throttle
    sky.latency = 0.02
    assert fetch(30).embedded == 30
    assert sum(request.time < until[0] for request in sky.requests) < 15
    assert [request.time >= until[0] for request in sky.requests if request.query["ra"] == "11.0"] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    "reply",
    [
        Reply(500),
        Reply(503),
        Reply(429),
        Reply(200, b"SIMPLE", {"Content-Length": 99, "Connection": "close"}),
    ],
)
def test_a_passing_fault_is_retried(sky, fetch, reply):
    sky.trap = lambda request: reply if request.query["ra"] == "11.0" and asked(sky).count(11) < 3 else None
    assert fetch(4).embedded == 4


@pytest.mark.parametrize(
    "reply", [Reply(500), Reply(503), Reply(404), Reply(200, b"<p>Down for maintenance")]
)
def test_an_outage_stops_the_run_and_fails_no_row(sky, run, tiny, reply):
    targets(200).write_csv("targets.csv")
    sky.trap = lambda request: reply if len(sky.requests) > 30 else None
    assert "legacy:ls-dr10 is not available" in run("embed", *command(sky, tiny), code=1).err
    assert len(sky.requests) < 60
    assert [entry["failed"] for entry in run("store", "info", "--json").json["features"].values()] == [0]
    sky.trap = lambda request: None
    sky.requests.clear()
    assert run("embed", *command(sky, tiny, "--json")).json["failed"] == 0
    assert len(sky.requests) == 170


def test_a_service_that_cannot_be_reached_leaves_no_store(fetch):
    with pytest.raises(ConnectionError, match="Connection refused"):
        fetch(100, service_url="http://127.0.0.1:9")
    assert not Path("targets.store").exists()


def trickle():
    for _ in range(100):
        time.sleep(0.05)
        yield b"S"


@pytest.mark.parametrize(
    ("make_reply", "reason"),
    [
        (lambda: Reply(500, b"Oops"), "answered 500 (Oops)"),
        (lambda: Reply(200, itertools.repeat(bytes(100_000))), "over the limit"),
        (lambda: Reply(200, trickle()), "within 0.5 s"),
    ],
)
def test_a_fault_at_one_position_fails_that_row_until_it_is_mended(
    sky, fetch, monkeypatch, make_reply, reason
):
    monkeypatch.setattr(client, "SECONDS_TO_REPLY", 0.5)
    sky.trap = lambda request: make_reply() if request.query["ra"] == "11.0" else None
    [failure] = fetch(4).failures
    assert failure["id"] == "t1"
    assert reason in failure["reason"]
    sky.trap = lambda request: None
    assert fetch(4).embedded == 1


def test_a_dry_run_counts_requests_and_advises_tiles_only_for_dense_positions(sky, run, tiny):
    sky.latency = 0.1
    wide = targets(20_000).with_columns(dec=pl.col("dec") * 30)
    wide.write_csv("targets.csv")
    fetching = run("embed", *command(sky, tiny, "--dry-run", "--json")).json["estimate"]["fetching"]
    assert (fetching["requests"], fetching["advice"]) == (19_999, None)  # Opening the dataset fetched one.
    assert fetching["hours"] >= 19_999 * 0.1 / 2 / 3600
    wide.with_columns(pl.col("ra", "dec") / 500).write_csv("targets.csv")
    printed = run("embed", *command(sky, tiny, "--dry-run")).out
    assert "19,999 requests" in printed
    assert "bricks" in printed
    assert len(sky.requests) < 20
    assert not Path("targets.store").exists()


def test_other_commands_fetch_too(sky, fetch):
    fetch(40)
    skyembed.fit(splits=1)
    new = pl.DataFrame({"name": ["=a&size=1", "b"], "ra": [200.0, 201.0], "dec": [5.0, 5.0]})
    predicted = skyembed.predict("probe", dataset="legacy:ls-dr10", catalog=new, service_url=sky.url)
    assert predicted.select("id", "prediction").rows() == [("=a&size=1", "round"), ("b", "long")]
    assert skyembed.preview("ps1", catalog=new, cutout=24, service_url=sky.url) == ["=a&size=1", "b"]
    assert set(skyembed.similar(coord="203,5", k=3, out="sheet.png")["label"]) == {"long"}
    assert asked(sky)[-1] == 203
    assert "t0" not in skyembed.similar(coord="10,0")["id"]
    with pytest.raises(skyembed.UserError, match="outside the survey"):
        skyembed.similar(coord="10,-80")


@pytest.mark.slow
def test_a_killed_run_resumes_and_two_workers_share_the_limit(sky, tiny):
    targets(300).write_csv("targets.csv")
    sky.latency = 0.03
    with subprocess.Popen([script("embed"), *command(sky, tiny)]) as process:
        while len(sky.requests) < 50 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    time.sleep(0.1)
    subprocess.run([script("embed"), *command(sky, tiny, "--workers", "2")], check=True)
    assert len(skyembed.open("targets.store").embeddings()[0]) == 300
    assert len(sky.requests) <= 302
    assert sky.most_at_once == 2


def lose_the_data(sky, request):
    """Answer as if every position were outside the survey."""
    return getattr(sky, "_" + request.endpoint.replace(".", "_"))(request.query | {"dec": "-80"})


@pytest.mark.parametrize("working_at_first", [0, 30])
def test_an_outage_that_looks_like_empty_sky_is_not_remembered(sky, fetch, working_at_first):
    sky.trap = lambda request: lose_the_data(sky, request) if len(sky.requests) > working_at_first else None
    with pytest.raises((ConnectionError, skyembed.UserError), match=r"no data even where|outside the survey"):
        fetch(80)
    sky.trap = lambda request: None
    assert fetch(80).failed == 0


def test_a_short_spell_of_blank_images_is_noticed_while_it_lasts(sky, fetch):
    def blank_for_a_while(request):
        if 10 < len(sky.requests) <= 30:
            ra, dec, scale = (float(request.query[key]) for key in ("ra", "dec", "pixscale"))
            return Reply(200, fits_bytes(np.zeros((3, 24, 24), np.float32), ra, dec, scale, BANDS="grz"))
        return None

    sky.trap = blank_for_a_while
    with pytest.raises(ConnectionError, match="no data even where"):
        fetch(60)
    sky.trap = lambda request: None
    assert fetch(60).failed == 0


@pytest.mark.parametrize(
    ("spoilt", "reason"), [({"size": "10"}, "in place of 24"), ({"pixscale": "2.62"}, "in place of 0.262")]
)
def test_a_cutout_that_was_not_asked_for_is_not_kept(sky, fetch, spoilt, reason):
    sky.trap = lambda request: (
        sky._cutout_fits(request.query | spoilt) if request.query["ra"] == "11.0" else None
    )
    assert reason in fetch(4).failures[0]["reason"]
    sky.trap = lambda request: None
    assert fetch(4).embedded == 1
