"""Middleware for every route: it checks the token and the request's size, and adds security headers."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

__all__ = ["MOST_BYTES", "Guard"]

MOST_BYTES = 64_000_000

# A bookmark has the token of an earlier start.
# If this browser has been given the new one, it goes on with that.
_REFUSAL_PAGE = """<!doctype html><meta charset="utf-8"><title>skyembed</title>
<p>Open the whole address that `analyze serve` printed, with its token. Then your bookmarks work again.
<script nonce="{nonce}">
const address = new URL(location);
const token = localStorage.getItem("token {identity}");
if (token && token !== address.searchParams.get("token")) {{
  address.searchParams.set("token", token);
  location.replace(address);
}}
</script>
"""


class Guard:
    """Refuses requests that lack the token or are too large, and adds security headers to every response.

    The token is a query parameter of each request. A cookie would also be sent to other users' ports on this
    host. The `nonce` lets the page's one inline script, its import map, run. `identity` is the explorer's.
    """

    def __init__(self, app: ASGIApp, token: str, nonce: str, identity: str) -> None:
        self._app = app
        self._token = token.encode()
        self._identity = identity
        # A notebook may show the page in a frame, which only one who has the token can make.
        self._policy = (
            f"default-src 'self'; script-src 'self' 'nonce-{nonce}'; img-src 'self' data:; base-uri 'none'"
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.setdefault("Content-Security-Policy", self._policy)
                headers.update({"Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"})
            await send(message)

        handler = self._refusal(HTTPConnection(scope)) or self._app
        await handler(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        """Return the response that refuses a request, or None if the request may go ahead."""
        if not secrets.compare_digest(request.query_params.get("token", "").encode(), self._token):
            nonce = secrets.token_hex(16)
            policy = f"default-src 'none'; script-src 'nonce-{nonce}'; frame-ancestors 'none'"
            page = _REFUSAL_PAGE.format(nonce=nonce, identity=self._identity)
            return HTMLResponse(page, 403, {"Content-Security-Policy": policy})
        if "transfer-encoding" in request.headers:
            return JSONResponse({"detail": "A request must state its length."}, 411)
        if int(request.headers.get("content-length", 0)) > MOST_BYTES:
            return JSONResponse({"detail": f"An upload may have {MOST_BYTES // 10**6} MB at most."}, 413)
        return None
