"""Finding a backbone's weights, and downloading them once."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

import timm
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import RemoteEntryNotFoundError
from timm.models._hub import download_cached_file

from embedder.models.names import DINOV2, HUB_PREFIX, ON_HUB, canonical
from store.messages.errors import UserError, did_you_mean, first_line, is_disk_full

__all__ = ["Checkpoint", "download", "find_checkpoint"]

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


@dataclass(frozen=True)
class Checkpoint:
    """A backbone's pretrained weights on disk.

    Attributes
    ----------
    name : str
        The backbone's name or folder.
    file : Path
        The file of weights.
    config : Path or None
        The `config.json` that describes the network, or None if timm knows the network by `name`.
    """

    name: str
    file: Path
    config: Path | None = None

    def digest(self) -> str:
        """Return the SHA-256 of the file of weights.

        A hash of the loaded tensors would not do: they depend on the picture size and on the machine.
        """
        with self.file.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def find_checkpoint(backbone: str) -> Checkpoint:
    """Return the checkpoint for a short name, a timm name, `hf-hub:OWNER/NAME` or a folder."""
    name = canonical(backbone)
    if name in ON_HUB or name.startswith(HUB_PREFIX):
        repository = ON_HUB.get(name, name.removeprefix(HUB_PREFIX))
        config = download(name, repository, ["config.json"])
        weights = download(name, repository, list(_WEIGHT_FILES))
        return Checkpoint(name, weights, config)
    folder = Path(name.removeprefix("local-dir:")).expanduser()
    if (folder / "config.json").exists() or (folder.is_dir() and not timm.is_model(name)):
        return _from_folder(folder.resolve())
    return _from_timm(name)


def _from_folder(folder: Path) -> Checkpoint:
    files = [folder / name for name in _WEIGHT_FILES if (folder / name).is_file()]
    if not files or not (folder / "config.json").is_file():
        raise UserError(f"{folder} is not a backbone: it needs config.json and {' or '.join(_WEIGHT_FILES)}.")
    return Checkpoint(str(folder), files[0], folder / "config.json")


def _from_timm(name: str) -> Checkpoint:
    """Return the checkpoint of a timm model, downloaded from where timm says that it is."""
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
        raise _download_error(name, str(settings.url), error) from error


def download(name: str, repository: str, files: list[str]) -> Path:
    """Return the local path of the first of `files` that a Hub repository has, downloading it if need be.

    `repository` may end in `@revision`. `name` is what an error message calls the model.
    """
    repository, _, revision = repository.partition("@")
    # The hub's client goes online even when told to use local files only, so its cache is asked directly.
    for file in files:
        cached = try_to_load_from_cache(repository, file, revision=revision or None)
        if isinstance(cached, str):
            return Path(cached)
    for file in files:
        try:
            if not file.endswith(".json"):
                logging.getLogger("skyembed").info("Downloading %s from %s, once.", file, repository)
            return Path(hf_hub_download(repository, file, revision=revision or None))
        except Exception as error:  # The hub's client raises its HTTP library's errors too.
            if is_disk_full(error):
                raise
            failure = error
            if not isinstance(error, RemoteEntryNotFoundError):
                break
    raise _download_error(name, f"{constants.ENDPOINT}/{repository}", failure) from failure


def _download_error(name: str, url: str, error: Exception) -> UserError:
    cause = first_line(error.__cause__ or error).rstrip(". ")
    return UserError(
        f"Cannot get the weights of {name} from {url} ({cause}). Check the name and the connection, or copy "
        "its files (config.json, model.safetensors) into a folder and give that in place of the name."
    )
