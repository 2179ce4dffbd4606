"""Datasets in the formats that surveys ship."""

import io
import json
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from samples import CLASSES, flux, picture


def png(number):
    """Return the file of a picture whose class is `CLASSES[number % 3]`."""
    buffer = io.BytesIO()
    Image.fromarray(picture(CLASSES[number % 3], number)).save(buffer, "PNG")
    return buffer.getvalue()


def write_hugging_face(path, numbers, *, named=True, rows_per_group=4, **columns):
    """Write a shard of the pictures with these `numbers`, and return its path."""
    images = [{"bytes": png(number), "path": f"{number}.png" if named else None} for number in numbers]
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    columns = {"image": pa.array(images, kind), "kind": [number % 3 for number in numbers], **columns}
    features = {"image": {"_type": "Image"}, "kind": {"_type": "ClassLabel", "names": CLASSES}}
    table = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=rows_per_group)
    return path


def write_tar(path, members, mode="w"):
    """Write an archive of the given bytes by name, and return its path."""
    with tarfile.open(path, mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def multimodal_rows(seeds):
    """Return the arrays of a file of the Legacy Surveys, with the bands out of order and a corner masked."""
    count = len(seeds)
    is_good = np.ones((count, 48, 48), bool)
    is_good[:, :5, :5] = False
    return {
        "object_id": np.array([f"0001m002-{seed}" for seed in seeds], "S"),
        "ra": np.array(seeds, float),
        "dec": np.zeros(count),
        "image_array": np.array([flux(seed, bands=4)[[0, 1, 3, 2]] for seed in seeds]),
        "image_ivar": np.ones((count, 4, 48, 48), np.float32),
        "image_mask": is_good,
        "image_band": np.array([["DES-G", "DES-R", "DES-Z", "DES-I"]] * count, "S"),
        "image_scale": np.full((count, 4), 0.25, np.float32),
    }


def write_hdf5(path, arrays):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_hips(folder, image=None, frame="equatorial"):
    """Write a HiPS of an image that lies at RA 150 and Dec 2, in pixels of 10 arcsec."""
    from astropy.wcs import WCS
    from reproject import reproject_interp
    from reproject.hips import reproject_to_hips
    from samples import wcs_header

    image = flux(bands=1)[0] if image is None else image
    reproject_to_hips(
        (image, WCS(wcs_header(scale=10))),
        coord_system_out=frame,
        reproject_function=reproject_interp,
        output_directory=folder,
        level=9,
        tile_size=64,
    )
    return folder
