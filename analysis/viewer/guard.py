"""Middleware for every route: it checks the token and the request's size, and adds security headers."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

__all__ = ["MOST_BYTES", "Guard"]

MOST_BYTES = 64_000_000


class Guard:
    """Refuses requests that lack the token or are too large, and adds security headers to every response.

    The token is a query parameter of each request. A cookie would also be sent to other users' ports on this
    host. The `nonce` lets the page's one inline script, its import map, run.
    """

    def __init__(self, app: ASGIApp, token: str, nonce: str) -> None:
        self._app = app
        self._token = token.encode()
        self._headers = {
            "Content-Security-Policy": f"default-src 'self'; script-src 'self' 'nonce-{nonce}'; "
            "img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._headers)
            await send(message)

        handler = self._refusal(HTTPConnection(scope)) or self._app
        await handler(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        """Return the response that refuses a request, or None if the request may go ahead."""
        if not secrets.compare_digest(request.query_params.get("token", "").encode(), self._token):
            return PlainTextResponse(
                "Open the whole address that `analyze serve` printed, with its token.", 403
            )
        if "transfer-encoding" in request.headers:
            return JSONResponse({"detail": "A request must state its length."}, 411)
        if int(request.headers.get("content-length", 0)) > MOST_BYTES:
            return JSONResponse({"detail": f"An upload may have {MOST_BYTES // 10**6} MB at most."}, 413)
        return None
