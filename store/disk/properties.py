"""Reading the `key = value` files that describe HiPS surveys and HATS catalogues."""

from upath import UPath

from store.messages.errors import UserError

__all__ = ["read_properties"]


def read_properties(path: UPath) -> dict[str, str]:
    """Return the keys and values of a file of properties."""
    if not path.is_file():
        raise UserError(f"There is no file {path}, which must describe its folder.")
    lines = (line.partition("=") for line in path.read_bytes().decode("utf-8-sig", "replace").splitlines())
    return {key.strip(): value.strip() for key, equals, value in lines if equals and not key.startswith("#")}
