"""The viewer's web application: its page, and the routes under /api that the page calls."""

import secrets
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import jinja2
import numpy as np
from fastapi import APIRouter, FastAPI, Request
from fastapi import Query as QueryParameter
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool

from analysis.viewer.explorer import Edit, Explorer
from analysis.viewer.guard import MOST_BYTES, Guard
from analysis.viewer.pictures import jpeg, placeholder
from analysis.viewer.views import Query
from embedder.images.pixels import BadImage
from embedder.images.render import resize
from embedder.sources.pictures import Picture
from store.disk.tables import tidy_positions, write_table
from store.head_folder.folder import head_path
from store.messages.errors import DamageError, UserError, check_choice

__all__ = ["application"]

_STATIC = Path(__file__).with_name("static")
_PAGE_SIZE = 60

PictureSide = Annotated[int, QueryParameter(ge=16, le=1024)]
Count = Annotated[int, QueryParameter(ge=1, le=1000)]


def application(explorer: Explorer, token: str) -> FastAPI:
    """Return the web application for an explorer. It serves nothing to a request without the `token`."""
    app = FastAPI(openapi_url=None)
    nonce = secrets.token_hex(16)
    app.add_middleware(Guard, token=token, nonce=nonce)
    for error_type, status in ((UserError, 400), (DamageError, 500), (OSError, 500)):
        app.add_exception_handler(error_type, partial(_error_response, status))
    app.mount("/static", StaticFiles(directory=_STATIC))
    page = _render_page(token, nonce)
    app.get("/")(lambda: HTMLResponse(page))
    api = APIRouter(prefix="/api")
    _add_list_routes(api, explorer)
    _add_object_routes(api, explorer)
    _add_state_routes(api, explorer)
    app.include_router(api)
    return app


def _render_page(token: str, nonce: str) -> str:
    """Return the page's HTML, with an import map that adds the token to each JavaScript module's address."""
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True)
    modules = {
        f"./static/{path.name}": f"./static/{path.name}?token={token}" for path in _STATIC.glob("*.js")
    }
    return template.render(token=token, nonce=nonce, modules=modules, most_bytes=MOST_BYTES)


def _error_response(status: int, request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, status)


def _add_list_routes(api: APIRouter, explorer: Explorer) -> None:
    """Add the routes that return many objects: views, downloads, searches and the map."""

    def search_reply(rows: np.ndarray, title: str, warning: str = "") -> dict[str, Any]:
        return {"ids": explorer.objects.ids.gather(rows).to_list(), "title": title, "warning": warning}

    @api.post("/views")
    def new_view(query: Query) -> dict[str, Any]:
        return explorer.page(explorer.views.add(query), 0, _PAGE_SIZE)

    @api.get("/views/{key}")
    def page(
        key: str, start: Annotated[int, QueryParameter(ge=0)] = 0, count: Count = _PAGE_SIZE
    ) -> dict[str, Any]:
        return explorer.page(key, start, count)

    @api.get("/views/{key}/catalogue")
    def catalogue(key: str, format: Literal["csv", "fits", "parquet", "ecsv", "vot"] = "csv") -> Response:
        table = tidy_positions(explorer.objects.table(explorer.views[key].rows), also=["label", "mark"])
        path = Path(tempfile.mkdtemp(), f"selection.{format}")
        write_table(table, path, *explorer.describe_download())
        return FileResponse(path, filename=path.name, background=BackgroundTask(shutil.rmtree, path.parent))

    @api.get("/search")
    def search(text: Annotated[str, QueryParameter(min_length=1, max_length=4096)]) -> dict[str, Any]:
        rows, title = explorer.searcher.by_text(text)
        return search_reply(rows, title)

    @api.post("/search")
    async def search_by_image(name: str, request: Request) -> dict[str, Any]:
        content = await request.body()
        rows, title, warning = await run_in_threadpool(explorer.searcher.by_image, name, content)
        return search_reply(rows, title, warning)

    @api.get("/map")
    def points() -> Response:
        return JSONResponse(explorer.map())

    @api.get("/map/colours")
    def colours(column: str, view: str) -> Response:
        return JSONResponse(explorer.map_colours(column, view))


def _add_object_routes(api: APIRouter, explorer: Explorer) -> None:
    """Add the routes about one object: its values, neighbours, picture and heat map."""

    def image_reply(object_id: str, draw: Callable[[Picture, int], np.ndarray]) -> Response:
        [row] = explorer.objects.require_rows([object_id])
        try:
            content = jpeg(explorer.pictures.drawn(row, draw))
        except (BadImage, UserError) as error:
            return Response(placeholder(str(error)), media_type="image/svg+xml")
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=600"})

    @api.get("/object")
    def details(id: str) -> dict[str, Any]:
        return explorer.details(id)

    @api.get("/neighbours")
    def neighbours(id: str, count: Count = 12) -> dict[str, Any]:
        return {"objects": explorer.neighbours(id, count)}

    @api.get("/picture")
    def picture(id: str, side: PictureSide = 224) -> Response:
        return image_reply(id, lambda picture, _: resize(picture.image(), side, 1))

    @api.get("/heat")
    def heat(id: str, positive: str, side: PictureSide = 224) -> Response:
        return image_reply(id, partial(explorer.learner.heat_overlay, class_name=positive, side=side))


def _add_state_routes(api: APIRouter, explorer: Explorer) -> None:
    """Add the routes that read the viewer's state, and those that change it by an edit or a task."""
    learner = explorer.learner
    tasks = {
        "refit": learner.refit,
        "rerank": learner.rerank,
        "novelty": learner.score_novelty,
        "audit": learner.audit_labels,
        "map": learner.draw_map,
    }

    @api.get("/state")
    def state() -> dict[str, Any]:
        return explorer.state()

    @api.get("/heads")
    def heads() -> dict[str, Any]:
        return {"heads": explorer.heads()}

    @api.post("/edits/{column}")
    def edit(column: Literal["label", "mark"], edit: Edit) -> dict[str, Any]:
        return {"changes": explorer.edit(column, edit)}

    @api.post("/tasks/{task}")
    def start(task: str, head: str = "") -> dict[str, Any]:
        check_choice("The task", task, [*tasks, "head"])
        if task == "head":
            check_choice("The head", head, explorer.heads())
        folder = head_path(explorer.features.root, head)
        work = partial(learner.show_head, folder) if task == "head" else tasks[task]
        explorer.tasks.start(task, work)
        return explorer.state()
