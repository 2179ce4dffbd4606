"""The viewer's page, and the requests that it makes."""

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
from fastapi import Query as Limits
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from PIL import Image
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool

from analysis.viewer.explorer import Edit, Explorer
from analysis.viewer.guard import MOST_BYTES, Guard
from analysis.viewer.pictures import jpeg, placeholder
from analysis.viewer.views import Query
from embedder.images.pixels import BadImage
from embedder.images.render import resize
from store.disk.tables import tidy_positions, write_table
from store.head_folder.folder import head_path
from store.messages.errors import DamageError, UserError, check_choice

__all__ = ["application"]

_STATIC = Path(__file__).with_name("static")
_PAGE = 60

Side = Annotated[int, Limits(ge=16, le=1024)]
Count = Annotated[int, Limits(ge=1, le=1000)]


def application(explorer: Explorer, token: str) -> FastAPI:
    """Nothing is served without the token."""
    app, nonce = FastAPI(openapi_url=None), secrets.token_hex(16)
    app.add_middleware(Guard, token=token, nonce=nonce)
    for kind, status in ((UserError, 400), (DamageError, 500), (OSError, 500)):
        app.add_exception_handler(kind, partial(_explained, status))
    app.mount("/static", StaticFiles(directory=_STATIC))
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True)
    modules = {
        f"./static/{path.name}": f"./static/{path.name}?token={token}" for path in _STATIC.glob("*.js")
    }
    page = template.render(token=token, nonce=nonce, modules=modules, most_bytes=MOST_BYTES)
    app.get("/")(lambda: HTMLResponse(page))
    for add in (_add_lists, _add_objects, _add_work):
        add(api := APIRouter(prefix="/api"), explorer)
        app.include_router(api)
    return app


def _explained(status: int, request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, status)


def _add_lists(api: APIRouter, explorer: Explorer) -> None:
    def listed(rows: np.ndarray, title: str, warning: str = "") -> dict[str, Any]:
        return {"ids": explorer.objects.ids.gather(rows).to_list(), "title": title, "warning": warning}

    @api.post("/views")
    def new_view(query: Query) -> dict[str, Any]:
        return explorer.page(explorer.views.add(query), 0, _PAGE)

    @api.get("/views/{key}")
    def page(key: str, start: Annotated[int, Limits(ge=0)] = 0, count: Count = _PAGE) -> dict[str, Any]:
        return explorer.page(key, start, count)

    @api.get("/views/{key}/catalogue")
    def catalogue(key: str, format: Literal["csv", "fits", "parquet", "ecsv", "vot"] = "csv") -> Response:
        table = tidy_positions(explorer.objects.table(explorer.views[key].rows), also=["label", "mark"])
        write_table(table, path := Path(tempfile.mkdtemp(), f"selection.{format}"))
        return FileResponse(path, filename=path.name, background=BackgroundTask(shutil.rmtree, path.parent))

    @api.get("/search")
    def search(text: Annotated[str, Limits(min_length=1, max_length=4096)]) -> dict[str, Any]:
        return listed(*explorer.finder.by_text(text))

    @api.post("/search")
    async def search_by_image(name: str, request: Request) -> dict[str, Any]:
        return listed(*await run_in_threadpool(explorer.finder.by_image, name, await request.body()))

    @api.get("/map")
    def points() -> Response:
        return JSONResponse(explorer.map())

    @api.get("/map/colours")
    def colours(column: str, view: str) -> Response:
        return JSONResponse(explorer.map_colours(column, view))


def _add_objects(api: APIRouter, explorer: Explorer) -> None:
    def drawn(name: str, draw: Callable[[Image.Image], np.ndarray]) -> Response:
        row = explorer.objects.rows([name])[0]
        try:
            content = jpeg(draw(explorer.pictures[row]))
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
    def picture(id: str, side: Side = 224) -> Response:
        return drawn(id, partial(resize, size=side, crop=1))

    @api.get("/heat")
    def heat(id: str, positive: str, side: Side = 224) -> Response:
        return drawn(id, partial(explorer.learner.heat, name=positive, side=side))


def _add_work(api: APIRouter, explorer: Explorer) -> None:
    learner = explorer.learner
    tasks = {
        "refit": learner.refit,
        "rerank": learner.rerank,
        "novelty": learner.score_novelty,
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
        explorer.tasks.start(task, tasks.get(task, partial(learner.show_head, folder)))
        return explorer.state()
