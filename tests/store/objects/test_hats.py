"""HATS catalogues."""

from pathlib import Path

import polars as pl
import pytest

import skyembed
from store.objects.catalogs.catalog import read_catalog
from store.objects.catalogs.columns import ColumnNames


def write_table(folder, kind, ids_by_pixel, suffix=".parquet"):
    for pixel, ids in ids_by_pixel.items():
        path = Path(f"{folder}/dataset/Norder=6/Dir={pixel // 10_000 * 10_000}/Npix={pixel}{suffix}")
        path = path / "part0.parquet" if suffix == "/" else path
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = pl.DataFrame({"objid": ids}).with_columns(_healpix_29=5, objra=1.5, objdec=-2.5, ra_err=0.1)
        rows.with_columns(curve=pl.lit([1.0, 2.0])).write_parquet(path)
    pl.DataFrame({"Norder": 6, "Npix": list(ids_by_pixel)}).write_csv(f"{folder}/partition_info.csv")
    count = sum(map(len, ids_by_pixel.values()))
    lines = ["#HATS catalog", f"dataproduct_type={kind}", "hats_col_ra=objra", "hats_col_dec=objdec"]
    Path(folder, "hats.properties").write_text(
        "\n".join([*lines, f"hats_nrows={count}", f"hats_npix_suffix={suffix}"])
    )


@pytest.mark.parametrize("suffix", [".parquet", "/"])
@pytest.mark.parametrize("given", ["sky", "sky/main"])
def test_a_collection_gives_each_row_of_its_main_table_once(given, suffix):
    write_table("sky/main", "object", {4: [587722981742084144, 2], 12_345: [3]}, suffix)
    write_table("sky/margin", "margin", {4: [3]})
    Path("sky/collection.properties").write_text("hats_primary_table_url=main\nall_margins=margin\n")
    table = read_catalog(given, ColumnNames()).table
    assert table.select("id", "ra", "dec").rows() == [
        (name, 1.5, -2.5) for name in ("587722981742084144", "2", "3")
    ]
    assert set(table.columns) == {"id", "ra", "dec", "objid", "ra_err"}
    with pytest.raises(skyembed.UserError, match="margin table"):
        read_catalog("sky/margin", ColumnNames())


def test_a_catalogue_that_has_lost_a_partition_is_refused():
    write_table("sky", "object", {4: [1], 5: [2]})
    Path("sky/dataset/Norder=6/Dir=0/Npix=5.parquet").unlink()
    with pytest.raises(skyembed.UserError, match="Npix=5"):
        read_catalog("sky", ColumnNames())
    Path("sky/partition_info.csv").write_text("Norder,Npix\n6,4\n")
    with pytest.raises(skyembed.UserError, match="hats_nrows says 2"):
        read_catalog("sky", ColumnNames())
