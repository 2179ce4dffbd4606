"""Asking a service over HTTP: politely, with retries, and with limits on the reply."""

import html
import ipaddress
import os
import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

import requests
import tenacity
import urllib3

from embedder.images.pixels import BadImage
from embedder.sources.options import token_variable
from embedder.sources.services.politeness import Politeness
from embedder.sources.waiting import pause
from store.messages.errors import OutageError, UserError, first_line
from store.messages.log import log

__all__ = ["RESUME_ADVICE", "Client", "NoAnswer", "ServerError", "Unavailable", "quoted_reply"]

RESUME_ADVICE = "Finished work is kept: run the command again later, or name a mirror with --service-url."

MOST_TABLE_BYTES = 16_000_000
SECONDS_TO_REPLY = 60
FIRST_BACKOFF_SECONDS = 0.5

_SECONDS_TO_CONNECT = 10
_LONGEST_RETRY_AFTER = 20 * 60  # Rubin's quotas have been counted over a quarter of an hour.
_LONGEST_UNANNOUNCED_PAUSE = 5
_CHUNK_BYTES = 1 << 20
_MOST_ERROR_BYTES = 16_000
_CHARACTERS_QUOTED = 160


class NoAnswer(BadImage):
    """The service gave no usable answer. That may be the fault of this position, or of the whole service."""

    attempts = 1
    """How often a request is made before this error is final."""


class ServerError(NoAnswer):
    """The service has failed on this request."""

    attempts = 3


class TooSlow(NoAnswer):
    """The reply did not arrive in time."""

    attempts = 2


class Unavailable(NoAnswer):
    """The service cannot be reached, or says that it is down."""

    attempts = 6


class Throttled(Unavailable):
    """The service has asked for fewer requests."""

    attempts = 9


class Client:
    """Makes the requests to the service at `url`. The caller holds one of the connections of `politeness`."""

    def __init__(self, url: str, politeness: Politeness) -> None:
        self.url = url
        self.host = urlsplit(url).netloc
        self.politeness = politeness
        self._session = requests.Session()
        self._session.headers["User-Agent"] = (
            f"skyembed/{version('skyembed')} {requests.utils.default_user_agent()}"
        )
        self._session.auth = self._add_token
        self._announced = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it without its open connections."""
        return Client, (self.url, self.politeness)

    def get(
        self,
        url: str,
        parameters: Mapping[str, Any] | None = None,
        *,
        most_bytes: int = MOST_TABLE_BYTES,
        retry_server_errors: bool = True,
    ) -> bytes:
        """Return the body of a reply, after as many attempts as each kind of failure deserves."""

        def is_last_attempt(state: tenacity.RetryCallState) -> bool:
            error: Any = state.outcome and state.outcome.exception()
            return state.attempt_number >= error.attempts or (
                isinstance(error, ServerError) and not retry_server_errors
            )

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(NoAnswer),
            stop=is_last_attempt,
            wait=tenacity.wait_exponential(FIRST_BACKOFF_SECONDS)
            + tenacity.wait_random(0, FIRST_BACKOFF_SECONDS),
            sleep=pause,
            reraise=True,
        )
        return retrying(self._get_once, url, parameters, most_bytes)

    def _get_once(self, url: str, parameters: Mapping[str, Any] | None, most_bytes: int) -> bytes:
        self._wait_if_asked_to()
        deadline = time.monotonic() + SECONDS_TO_REPLY
        try:
            timeouts = (_SECONDS_TO_CONNECT, SECONDS_TO_REPLY)
            with self._session.get(url, params=parameters, stream=True, timeout=timeouts) as response:
                if response.status_code != requests.codes.ok:
                    raise self._error_for(response, _read(response, _MOST_ERROR_BYTES, deadline))
                body = _read(response, most_bytes, deadline)
        except (requests.ReadTimeout, urllib3.exceptions.ReadTimeoutError):
            raise TooSlow(f"the service did not answer within {SECONDS_TO_REPLY} s") from None
        except (requests.ConnectionError, urllib3.exceptions.HTTPError) as error:
            raise Unavailable(f"the connection failed ({_root_cause(error)})") from None
        except requests.RequestException as error:
            raise NoAnswer(f"the request failed ({type(error).__name__})") from None
        if len(body) > most_bytes:
            raise NoAnswer(f"the service's reply is over the limit of {most_bytes:,} bytes")
        return body

    def _wait_if_asked_to(self) -> None:
        while seconds := self.politeness.seconds_to_wait():
            if seconds > _LONGEST_UNANNOUNCED_PAUSE and self._announced.acquire(blocking=False):
                log.info("%s asks for a pause of %.0f s. Such pauses are kept.", self.host, seconds)
            pause(seconds)

    def _error_for(self, response: requests.Response, body: bytes) -> Exception:
        """Return the error that a status other than 200 stands for, and keep any pause that it asks for."""
        status = response.status_code
        answer = f"the service answered {status}{quoted_reply(body, ' ({})')}"
        if status == requests.codes.unauthorized:
            return UserError(self._access_message(status))
        if status == requests.codes.forbidden:
            return NoAnswer(f"{answer}. {self._access_message(status).rstrip('.')}")
        if seconds := _retry_after(response):
            if seconds > _LONGEST_RETRY_AFTER:
                return OutageError(
                    f"{self.host} asks for a pause of {seconds / 60:,.0f} minutes. {RESUME_ADVICE}"
                )
            self.politeness.hold_off(seconds)
            return Throttled(answer)
        if status == requests.codes.too_many_requests:
            self.politeness.hold_off(2 * FIRST_BACKOFF_SECONDS)
            return Throttled(answer)
        if status == requests.codes.internal_server_error:
            return ServerError(answer)
        return Unavailable(answer) if status > requests.codes.internal_server_error else NoAnswer(answer)

    def _access_message(self, status: int) -> str:
        variable = token_variable(self.url)
        if not _is_private(self.url):
            return f"{self.host} refuses access ({status}), and a token is sent only to an https:// address."
        if os.environ.get(variable, "").strip():
            return (
                f"{self.host} refuses the token in {variable} ({status}). "
                "It may have expired, or lack a scope."
            )
        return f"{self.host} refuses access ({status}). If it needs a token, put that in {variable}."

    def _add_token(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Add the token to a request for the service's own host. A redirect elsewhere drops it again."""
        token = os.environ.get(token_variable(self.url), "").strip()
        if not (token.isascii() and token.isprintable()):
            raise UserError(
                f"{token_variable(self.url)} holds a line break or other characters that no token has."
            )
        if token and _is_private(self.url) and _origin(request.url or "") == _origin(self.url):
            request.headers["Authorization"] = f"Bearer {token}"
        return request


def quoted_reply(body: bytes | str, template: str = "{}") -> str:
    """Return the start of a reply's words, put into a `template`, or "" if it has none.

    Markup is taken out, and so is any token that the service repeats.
    """
    text = body if isinstance(body, str) else body[:_MOST_ERROR_BYTES].decode(errors="replace")
    text = html.unescape(re.sub(r"<[^<>]*>", " ", text))
    for name, token in os.environ.items():
        if name.startswith(token_variable("")) and token.strip():
            text = text.replace(token.strip(), "…")
    words = "".join(filter(str.isprintable, " ".join(text.split())))[:_CHARACTERS_QUOTED]
    return template.format(words) if words else ""


def _read(response: requests.Response, most_bytes: int, deadline: float) -> bytes:
    """Return a reply's body, or its start if it is longer than `most_bytes`."""
    body = bytearray()
    # `read1` returns whatever has arrived, so a reply that only trickles in meets the deadline too.
    while len(body) <= most_bytes and (chunk := response.raw.read1(_CHUNK_BYTES, decode_content=True)):
        body += chunk
        if time.monotonic() > deadline:
            raise requests.ReadTimeout
    return bytes(body)


def _retry_after(response: requests.Response) -> float:
    """Return the seconds that `Retry-After` asks for, as a number or as a time, or else 0."""
    with suppress(urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", ""))
    return 0


def _root_cause(error: BaseException) -> str:
    """Return the words of the innermost error, such as "Connection refused"."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return quoted_reply(getattr(error, "strerror", None) or first_line(error) or type(error).__name__)


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _is_private(url: str) -> bool:
    """Return whether nobody else can read a request: it is encrypted, or stays on this machine."""
    scheme, host, _ = _origin(url)
    with suppress(ValueError):
        if ipaddress.ip_address(host or "").is_loopback:
            return True
    return scheme == "https" or host == "localhost"
