"""Finding a backbone's weights, and downloading them once."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

import timm
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import RemoteEntryNotFoundError
from timm.models._hub import download_cached_file

from embedder.models.names import DINOV2, ON_HUB, canonical
from store.messages.errors import UserError, did_you_mean, first_line, is_disk_full

__all__ = ["Checkpoint", "download", "find_checkpoint"]

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_HUB = "hf-hub:"


@dataclass(frozen=True)
class Checkpoint:
    """A file of weights, with the `config.json` that describes it unless timm knows it by `name`."""

    name: str
    file: Path
    config: Path | None = None

    def digest(self) -> str:
        """The file's SHA-256. The loaded tensors would not do: they depend on the size and the machine."""
        with self.file.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def find_checkpoint(backbone: str) -> Checkpoint:
    """Resolve one of our names, a timm name, `hf-hub:OWNER/NAME` or a folder."""
    name = canonical(backbone)
    if name in ON_HUB or name.startswith(_HUB):
        repository = ON_HUB.get(name, name.removeprefix(_HUB))
        config = download(name, repository, ["config.json"])
        return Checkpoint(name, download(name, repository, list(_WEIGHT_FILES)), config)
    folder = Path(name.removeprefix("local-dir:")).expanduser()
    if (folder / "config.json").exists() or (folder.is_dir() and not timm.is_model(name)):
        return _in_folder(folder.resolve())
    return _from_timm(name)


def _in_folder(folder: Path) -> Checkpoint:
    files = [folder / name for name in _WEIGHT_FILES if (folder / name).is_file()]
    if not files or not (folder / "config.json").is_file():
        raise UserError(f"{folder} is not a backbone: it needs config.json and {' or '.join(_WEIGHT_FILES)}.")
    return Checkpoint(str(folder), files[0], folder / "config.json")


def _from_timm(name: str) -> Checkpoint:
    try:
        settings = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # A known model with an unknown tag.
        settings = None
    if settings is None:
        known = [*DINOV2, *timm.list_models(), *timm.list_models(pretrained=True)]
        raise UserError(
            f'There is no backbone or folder "{name}".{did_you_mean(name, known)} '
            "`embed backbones` lists the choices."
        )
    if settings.hf_hub_id:
        files = [settings.hf_hub_filename] if settings.hf_hub_filename else list(_WEIGHT_FILES)
        return Checkpoint(name, download(name, settings.hf_hub_id, files))
    if not settings.url:
        raise UserError(f"timm has no pretrained weights for {name}. `embed backbones {name}` lists others.")
    try:
        return Checkpoint(name, Path(download_cached_file(settings.url, progress=True)))
    except OSError as error:
        raise _unreachable(name, str(settings.url), error) from error


def download(name: str, repository: str, files: list[str]) -> Path:
    """The first of `files` that the repository has."""
    repository, _, revision = repository.partition("@")
    # The hub's client goes online even when told to use local files only, so its cache is asked directly.
    for file in files:
        if isinstance(cached := try_to_load_from_cache(repository, file, revision=revision or None), str):
            return Path(cached)
    for file in files:
        try:
            if not file.endswith(".json"):
                logging.getLogger("skyembed").info("Downloading %s from %s, once.", file, repository)
            return Path(hf_hub_download(repository, file, revision=revision or None))
        except Exception as error:  # It raises its HTTP library's errors too.
            if is_disk_full(error):
                raise
            failure = error
            if not isinstance(error, RemoteEntryNotFoundError):
                break
    raise _unreachable(name, f"{constants.ENDPOINT}/{repository}", failure) from failure


def _unreachable(name: str, url: str, error: Exception) -> UserError:
    cause = first_line(error.__cause__ or error).rstrip(". ")
    return UserError(
        f"Cannot get the weights of {name} from {url} ({cause}). Check the name and the connection, or copy "
        "its files (config.json, model.safetensors) into a folder and give that in place of the name."
    )
