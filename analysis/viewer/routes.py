"""The viewer's web application: its page, and the routes under /api that the page calls."""

import secrets
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import jinja2
from fastapi import APIRouter, FastAPI, Request
from fastapi import Query as QueryParameter
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool

from analysis.discovery.cluster import MOST_CLUSTERS
from analysis.viewer.editing import ClassEdit, Edit
from analysis.viewer.explorer import Explorer
from analysis.viewer.guard import MOST_BYTES, Guard
from analysis.viewer.large_pictures import describe_image, large_png
from analysis.viewer.pictures import placeholder
from analysis.viewer.selections import Selection
from analysis.viewer.views import ExpiredView, Query
from embedder.images.pixels import BadImage
from embedder.images.render import jpeg, resize
from embedder.sources.pictures import Picture
from store.disk.tables import write_table
from store.head_folder.folder import head_path
from store.messages.errors import DamageError, UserError, check_choice
from store.objects.kept_pictures import keeps_pictures

__all__ = ["application"]

_STATIC = Path(__file__).with_name("static")
_PAGE_SIZE = 60

PictureSide = Annotated[int, QueryParameter(ge=16, le=1024)]
Index = Annotated[int, QueryParameter(ge=0)]
Count = Annotated[int, QueryParameter(ge=1, le=1000)]


def application(explorer: Explorer, token: str) -> FastAPI:
    """Return the web application for an explorer. It serves nothing to a request without the `token`."""
    app = FastAPI(openapi_url=None)
    nonce = secrets.token_hex(16)
    app.add_middleware(Guard, token=token, nonce=nonce, identity=explorer.identity)
    for error_type, status in ((UserError, 400), (DamageError, 500), (OSError, 500)):
        app.add_exception_handler(error_type, partial(_error_response, status))
    app.mount("/static", StaticFiles(directory=_STATIC))
    page = _render_page(token, nonce, explorer.identity)
    app.get("/")(lambda: HTMLResponse(page))
    api = APIRouter(prefix="/api")
    _add_list_routes(api, explorer)
    _add_object_routes(api, explorer)
    _add_state_routes(api, explorer)
    app.include_router(api)
    return app


def _render_page(token: str, nonce: str, identity: str) -> str:
    """Return the page's HTML, with an import map that adds the token to each JavaScript module's address."""
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True)
    addresses = (f"./static/{path.relative_to(_STATIC).as_posix()}" for path in _STATIC.rglob("*.js"))
    modules = {address: f"{address}?token={token}" for address in addresses}
    return template.render(
        token=token, nonce=nonce, identity=identity, modules=modules, most_bytes=MOST_BYTES
    )


def _error_response(status: int, request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error), "expired": isinstance(error, ExpiredView)}, status)


def _add_list_routes(api: APIRouter, explorer: Explorer) -> None:
    """Add the routes that return many objects: views, downloads, searches and the map."""

    @api.post("/views")
    def new_view(query: Query, id: str | None = None, place: Index = 0) -> dict[str, Any]:
        return explorer.first_page(query, _PAGE_SIZE, id, place)

    @api.get("/views/{key}")
    def page(key: str, start: Index = 0, count: Count = _PAGE_SIZE) -> dict[str, Any]:
        return explorer.page(key, start, count)

    @api.get("/views/{key}/catalogue")
    def catalogue(key: str, format: Literal["csv", "fits", "parquet", "ecsv", "vot"] = "csv") -> Response:
        table = explorer.table_of(key)
        path = Path(tempfile.mkdtemp(), f"selection.{format}")
        write_table(table, path, *explorer.describe_download())
        return FileResponse(path, filename=path.name, background=BackgroundTask(shutil.rmtree, path.parent))

    @api.post("/views/{key}/send")
    def send(key: str) -> dict[str, Any]:
        return {"programs": explorer.samp.send(explorer.table_of(key), explorer.describe_download())}

    @api.get("/search")
    def search(text: Annotated[str, QueryParameter(min_length=1, max_length=4096)]) -> dict[str, Any]:
        return explorer.searcher.by_text(text).model_dump()

    @api.post("/search")
    async def search_by_image(name: str, request: Request) -> dict[str, Any]:
        content = await request.body()
        found = await run_in_threadpool(explorer.searcher.by_image, name, content)
        return found.model_dump() | {"key": await run_in_threadpool(explorer.selections.add, found)}

    @api.post("/selections")
    def new_selection(selection: Selection) -> dict[str, Any]:
        return {"key": explorer.selections.add(selection)}

    @api.get("/selections/{key}")
    def selection(key: str) -> dict[str, Any]:
        return explorer.selections[key].model_dump()

    @api.get("/map")
    def points() -> Response:
        return JSONResponse(explorer.map())

    @api.get("/map/colours")
    def colours(column: str, view: str) -> Response:
        return JSONResponse(explorer.map_colours(column, view))


def _add_object_routes(api: APIRouter, explorer: Explorer) -> None:
    """Add the routes about one object: its values, neighbours, pictures and heat map."""

    def image_reply(
        object_id: str, draw: Callable[[Picture, int], bytes], media_type: str = "image/jpeg"
    ) -> Response:
        [row] = explorer.objects.require_rows([object_id])
        try:
            content = explorer.pictures.drawn(row, draw)
        except (BadImage, UserError) as error:
            return Response(placeholder(str(error)), media_type="image/svg+xml")
        return Response(content, media_type=media_type, headers={"Cache-Control": "private, max-age=600"})

    @api.get("/object")
    def details(id: str) -> dict[str, Any]:
        return explorer.details(id)

    @api.get("/neighbours")
    def neighbours(id: str, count: Count = 12) -> dict[str, Any]:
        return {"objects": explorer.neighbours(id, count)}

    @api.get("/picture")
    def picture(id: str, side: PictureSide = 224) -> Response:
        return image_reply(id, lambda picture, _: jpeg(resize(picture.image(), side, 1)))

    @api.get("/heat")
    def heat(id: str, positive: str, side: PictureSide = 224) -> Response:
        return image_reply(
            id, lambda picture, row: jpeg(explorer.learner.heat_overlay(picture, row, positive, side))
        )

    @api.get("/large")
    def large(id: str, band: int | None = None, stretch: str | None = None) -> Response:
        return image_reply(id, lambda picture, _: large_png(picture, band, stretch), "image/png")

    @api.get("/image")
    def image(id: str) -> dict[str, Any]:
        [row] = explorer.objects.require_rows([id])
        try:
            described = explorer.pictures.drawn(row, lambda picture, _: describe_image(picture))
        except BadImage:  # The picture's placeholder says why.
            return {"bands": [], "stretches": [], "pixels": None, "arcsec": None}
        # A thumbnail may have been shrunk, so its pixels are no measure of the object.
        return described | {"pixels": None} if keeps_pictures(explorer.features.root) else described


def _add_state_routes(api: APIRouter, explorer: Explorer) -> None:
    """Add the routes that read the viewer's state, and those that change it by an edit or a task."""
    learner, discoverer = explorer.learner, explorer.discoverer

    @api.get("/state")
    def state() -> dict[str, Any]:
        return explorer.state()

    @api.get("/heads")
    def heads() -> dict[str, Any]:
        return {"heads": explorer.heads()}

    @api.post("/edits/{column}")
    def edit(column: Literal["label", "mark"], edit: Edit) -> dict[str, Any]:
        return explorer.editor.edit(column, edit)

    @api.post("/classes")
    def edit_classes(edit: ClassEdit) -> dict[str, Any]:
        return {"name": explorer.editor.edit_classes(edit)}

    @api.post("/tasks/{task}")
    def start(
        task: str, head: str = "", k: Annotated[int | None, QueryParameter(ge=2, le=MOST_CLUSTERS)] = None
    ) -> dict[str, Any]:
        tasks: dict[str, Callable[[], str | None]] = {
            "refit": explorer.refit,
            "propose": explorer.propose,
            "rerank": learner.rerank,
            "audit": learner.audit_labels,
            "head": partial(learner.show_head, head_path(explorer.features.root, head)),
            "novelty": discoverer.score_novelty,
            "cluster": partial(discoverer.find_clusters, k),
            "map": discoverer.draw_map,
        }
        check_choice("The task", task, tasks)
        if task == "head":
            check_choice("The head", head, explorer.heads())
        explorer.tasks.start(task, tasks[task])
        return explorer.state()
