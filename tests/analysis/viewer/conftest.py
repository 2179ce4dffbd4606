import time
from contextlib import ExitStack

import httpx
import pytest

import skyembed


class Client(httpx.Client):
    def __init__(self, viewer):
        address, _, token = viewer.url.partition("/?token=")
        super().__init__(base_url=f"{address}/api", params={"token": token}, trust_env=False, timeout=60)
        self.address = address

    def ask(self, route, body=None, code=200, **query):
        response = (
            self.get(route, params=query) if body is None else self.post(route, json=body, params=query)
        )
        assert response.status_code == code, response.text
        return response.json()

    def finished(self, task):
        while (outcome := self.ask("state")["tasks"][task])["state"] == "running":
            time.sleep(0.05)
        return outcome

    def run(self, task):
        self.ask(f"tasks/{task}", {})
        return self.finished(task)

    def ids(self, **query):
        return [
            one["id"] for one in self.ask(f"views/{self.ask('views', query)['view']}", count=1000)["objects"]
        ]


@pytest.fixture
def served():
    """Start a viewer, and give a client that has its token."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            Client(stack.enter_context(skyembed.serve(port=0, **options)))
        )
