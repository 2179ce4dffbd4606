"""What a report is made of."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

from embedder.images.render import resize
from embedder.sources.dataset import Dataset
from embedder.sources.stored import each_picture

__all__ = ["Gallery", "Plot", "Section", "Table", "data_url", "gallery"]

_SIDE = 192


@dataclass(frozen=True)
class Table:
    """Cells are text."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Plot:
    """`name` is that of its file."""

    name: str
    figure: Figure
    title: str
    caption: str

    @property
    def is_wide(self) -> bool:
        """Whether it needs the page's whole width."""
        return self.figure.get_figwidth() > 6.2

    def encoded(self, format: str) -> bytes:
        """As PNG or PDF."""
        self.figure.savefig(file := io.BytesIO(), format=format, dpi=170)
        return file.getvalue()


Gallery = list[dict[str, str]]


@dataclass(frozen=True)
class Section:
    """Its parts are shown in this order."""

    title: str
    text: str = ""
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()
    gallery: Gallery = field(default_factory=list)
    commands: Sequence[str] = ()


def data_url(content: bytes, kind: str) -> str:
    """A picture that needs no file."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def gallery(data: Dataset | None, captions: Sequence[tuple[str, str]]) -> Gallery:
    """For each id and caption, its `picture`, or the `problem` with it. Without `data` there is neither."""

    def encoded(picture: Image.Image, _: Any) -> dict[str, str]:
        Image.fromarray(resize(picture, _SIDE, 1)).save(file := io.BytesIO(), "JPEG", quality=88)
        return {"picture": data_url(file.getvalue(), "jpeg")}

    found = each_picture(data, [name for name, _ in captions], encoded) if data else [{}] * len(captions)
    return [
        {"id": name, "caption": text, **({"problem": one} if isinstance(one, str) else one)}
        for (name, text), one in zip(captions, found, strict=True)
    ]
