"""Parquet files with a column of images, on disk and on the Hub."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from containers import png, write_hugging_face
from huggingface_hub import constants
from PIL import Image
from samples import CLASSES, flux, save

import skyembed
from embedder.images.pixels import BadImage
from embedder.sources.dataset import open_dataset
from embedder.sources.options import source_options


def opened(dataset, **options):
    return open_dataset(dataset, source_options(**options))


def images_of(data):
    return [data.picture(row).pixels.data for row in data.source.locations.to_dicts()]


def pictures(numbers):
    return [np.asarray(Image.open(io.BytesIO(png(number)))) for number in numbers]


def write_repository():
    write_hugging_face("repo/data/train-00000-of-00002.parquet", range(9))
    write_hugging_face("repo/data/train-00001-of-00002.parquet", range(9, 12))
    write_hugging_face("repo/data/validation-00000-of-00001.parquet", [12, 13], kind=[0, -1])


@pytest.mark.parametrize("dataset", ["repo", "repo/data/*.parquet"])
def test_a_repository_gives_its_pictures_class_names_and_splits(dataset):
    write_repository()
    save("repo/banner.png")
    pl.DataFrame({"id": ["1"]}).write_parquet("repo/data/predictions.parquet")
    data = opened(dataset)
    objects = data.source.objects
    assert objects["id"].to_list() == [str(number) for number in range(14)]
    assert objects["label"].to_list() == [*CLASSES * 4, "bar", None]
    assert objects["fixed_split"].to_list() == ["train"] * 12 + ["val"] * 2
    assert np.array_equal(images_of(data), pictures(range(14)))


def test_a_dataset_that_is_all_train_has_no_split_and_an_id_column_gives_the_ids():
    ids = [587722981742084144 + number for number in range(3)]
    objects = opened(write_hugging_face("train-00000-of-00001.parquet", range(3), objid=ids)).source.objects
    assert "fixed_split" not in objects
    assert objects["id"].to_list() == list(map(str, ids))


def test_an_oversized_row_group_is_read_in_batches_and_again_when_it_changes(monkeypatch):
    monkeypatch.setattr("embedder.sources.containers.row_groups.MOST_GROUP_BYTES", 1000)
    for numbers in (range(150), range(1, 140)):
        write_hugging_face("a.parquet", numbers, rows_per_group=140)
        assert np.array_equal(images_of(opened("a.parquet")), pictures(numbers))


@pytest.mark.parametrize("named", [True, False])
def test_labels_stay_with_their_images_when_the_rows_are_shuffled_and_sharded_anew(embed, named):
    write_hugging_face("set/a.parquet", range(6), named=named)
    store = skyembed.open(embed("set"))
    ids, before = store.embeddings()
    store.label(pl.DataFrame({"id": [ids[1]], "label": ["mine"]}))
    write_hugging_face("set/a.parquet", [5, 3, 0, 2], named=named)
    write_hugging_face("set/b.parquet", [4, 1], named=named)
    result = embed("set")
    assert (result.objects, result.embedded) == (6, 0)
    assert np.array_equal(skyembed.open(result).embeddings()[1], before)
    assert skyembed.open(result).objects()["label"].to_list() == ["bar", "mine", "ring", *CLASSES]


def test_a_catalogue_is_matched_by_name_in_any_order(caplog):
    write_hugging_face("a.parquet", range(3))
    catalog = pl.DataFrame(
        {"file": ["2.png", "0.png", "7.png"], "label": ["x", "y", "z"], "z": [0.2, 0.0, 0.7]}
    )
    objects = opened("a.parquet", catalog=catalog).source.objects
    assert objects.select("id", "label", "z").rows() == [
        ("0", "y", 0.0),
        ("1", "blob", None),
        ("2", "x", 0.2),
    ]
    assert "names no image, and is left out: 7.png" in caplog.text


def test_a_row_without_bytes_reads_its_path_or_fails_alone():
    Path("beside.png").write_bytes(png(1))
    cells = [{"bytes": None, "path": "beside.png"}, {"bytes": None, "path": "http://127.0.0.1:9/a.png"}, None]
    cells.append({"bytes": b"no picture", "path": None})
    pq.write_table(pa.table({"image": cells}), "a.parquet")
    data = opened("a.parquet")
    good, *bad = data.source.locations.to_dicts()
    assert np.array_equal([data.picture(good).pixels.data], pictures([1]))
    for row, reason in zip(bad, ["there is no file", "has no image", "not an image"], strict=True):
        with pytest.raises(BadImage, match=reason):
            data.picture(row)


def test_plain_bytes_and_nested_lists_are_images_too_and_several_columns_need_a_choice():
    cubes = [flux(seed, side=8) for seed in range(2)]
    table = {"name": [b"a", b"b"], "cube": [cube.tolist() for cube in cubes], "psf": [[[0.0]]] * 2}
    pq.write_table(pa.table(table | {"png": [png(0), png(1)]}), "a.parquet")
    with pytest.raises(skyembed.UserError, match=r"cube, psf. Choose one with --hdu"):
        opened("a.parquet")
    assert np.array_equal(images_of(opened("a.parquet", hdu="cube"))[1], cubes[1].transpose(1, 2, 0)[::-1])
    data = opened("a.parquet", hdu="png")
    assert np.array_equal(images_of(data), pictures(range(2)))
    assert data.source.objects["id"].to_list() == ["a", "b"]


def test_a_bad_file_is_named_and_a_shard_is_never_overwritten(embed):
    pl.DataFrame({"id": ["a"]}).write_parquet("table.parquet")
    with pytest.raises(skyembed.UserError, match="goes to --catalog"):
        opened("table.parquet")
    write_repository()
    shard = Path("repo/data/train-00000-of-00002.parquet")
    with pytest.raises(skyembed.UserError, match="part"):
        skyembed.similar("0", store=embed("repo"), out=shard)
    shard.write_bytes(shard.read_bytes()[:-99])
    with pytest.raises(skyembed.UserError, match=r"train-00000.*incomplete"):
        opened("repo")


class Hub(BaseHTTPRequestHandler):
    """Serves the folder `repo` as the dataset me/galaxies."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        _, is_file, name = path.partition("/datasets/me/galaxies/resolve/main/")
        if is_file:
            content = Path("repo", name).read_bytes()
            first, last = map(int, self.headers.get("Range", "bytes=0-99999999")[6:].split("-"))
            return self.reply(206, content[first : last + 1])
        if not path.startswith("/api/datasets/me/galaxies"):
            return self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if "/tree/main" not in path:
            return self.reply(200, b'{"id": "me/galaxies"}')
        folder = Path("repo", path.partition("/tree/main")[2].strip("/"))
        if not folder.is_dir():
            return self.reply(404, b"{}", {"X-Error-Code": "EntryNotFound"})
        entries = folder.rglob("*") if "recursive=true" in self.path.lower() else folder.iterdir()
        return self.reply(200, json.dumps([self.entry(entry) for entry in entries]).encode())

    def do_POST(self):
        names = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        paths = [Path("repo", name) for name in names]
        self.reply(200, json.dumps([self.entry(path) for path in paths if path.exists()]).encode())

    def entry(self, path):
        kind = "file" if path.is_file() else "directory"
        state = path.stat()
        return {
            "type": kind,
            "path": str(path.relative_to("repo")),
            "size": state.st_size,
            "oid": str(state.st_mtime_ns),
        }

    def reply(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def test_a_dataset_is_streamed_from_the_hub(embed, monkeypatch, loopback_only):
    write_repository()
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        # The library derives its addresses from HF_ENDPOINT when it is imported.
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr("huggingface_hub.hf_file_system.HfFileSystem.cachable", False)
        try:
            remote = embed("hf://datasets/me/galaxies")
            assert (remote.store, embed().embedded) == ("galaxies.store", 0)
            assert len(opened("hf://datasets/me/galaxies/data/train-*.parquet").source.objects) == 12
            with pytest.raises(skyembed.UserError, match="hf://datasets/OWNER/NAME"):
                opened("hf://datasets/me/nothing")
        finally:
            server.shutdown()
    assert np.array_equal(skyembed.open(remote).embeddings()[1], skyembed.open(embed("repo")).embeddings()[1])


def test_rows_in_another_order_are_refused_if_their_positions_show_it():
    write_hugging_face("a.parquet", range(3), named=False, ra=[1.0, 2, 3], dec=[0.0] * 3)
    catalog = pl.DataFrame({"ra": [1.0, 2, 3], "dec": [0.0] * 3, "label": list("abc")})
    assert opened("a.parquet", catalog=catalog).source.objects["label"].to_list() == list("abc")
    with pytest.raises(skyembed.UserError, match="2 of them lie over 10 arcsec"):
        opened("a.parquet", catalog=catalog.reverse())


def test_joining_several_configurations_is_not_done_in_silence(caplog):
    for name in ("default", "tiny"):
        write_hugging_face(f"repo/{name}/train-0.parquet", range(3))
    opened("repo")
    assert "default, tiny are joined" in caplog.text
