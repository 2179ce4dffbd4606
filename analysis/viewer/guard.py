"""What stands before every route: the token, the limit on a request's size, and the browser's rules."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

__all__ = ["MOST_BYTES", "Guard"]

MOST_BYTES = 64_000_000


class Guard:
    """The token comes with each request. A cookie would also be sent to other users' ports on this host."""

    def __init__(self, app: ASGIApp, token: str, nonce: str) -> None:
        self._app, self._token = app, token.encode()
        self._headers = {
            "Content-Security-Policy": f"default-src 'self'; script-src 'self' 'nonce-{nonce}'; "
            "img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_rules(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._headers)
            await send(message)

        await (self._refusal(HTTPConnection(scope)) or self._app)(scope, receive, send_with_rules)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        if not secrets.compare_digest(request.query_params.get("token", "").encode(), self._token):
            return PlainTextResponse(
                "Open the whole address that `analyze serve` printed, with its token.", 403
            )
        if "transfer-encoding" in request.headers:
            return JSONResponse({"detail": "A request must state its length."}, 411)
        if int(request.headers.get("content-length", 0)) > MOST_BYTES:
            return JSONResponse({"detail": f"An upload may have {MOST_BYTES // 10**6} MB at most."}, 413)
        return None
