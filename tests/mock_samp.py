"""A SAMP hub on loopback, with a program on it that loads tables as TOPCAT does."""

from contextlib import contextmanager
from urllib.parse import urlsplit
from urllib.request import url2pathname

from astropy.table import Table
from pyvo import samp


class Topcat:
    """`loaded` has the parameters of each message, with the `table` that was read. `refusal` fails them."""

    def __init__(self):
        self.loaded = []
        self.refusal = None
        self.client = samp.SAMPIntegratedClient("topcat", addr="127.0.0.1")
        self.client.connect()
        self.client.bind_receive_call("table.load.votable", self._load)

    def _load(self, key, sender, call, kind, parameters, extra):
        if self.refusal:
            self.client.reply(
                call, {"samp.status": "samp.error", "samp.error": {"samp.errortxt": self.refusal}}
            )
            return
        self.loaded.append(parameters | {"table": Table.read(url2pathname(urlsplit(parameters["url"]).path))})
        self.client.reply(call, {"samp.status": "samp.ok", "samp.result": {}})

    def choose(self, *rows, table_id=None):
        """Highlight one row of the last table, or select several."""
        table = {"table-id": table_id or self.loaded[-1]["table-id"]}
        if len(rows) == 1:
            self.client.enotify_all("table.highlight.row", **table, row=str(rows[0]))
        else:
            self.client.enotify_all("table.select.rowList", **table, **{"row-list": list(map(str, rows))})


@contextmanager
def running_topcat():
    """Run a hub at the lock file that `SAMP_HUB` names."""
    with samp.conf.set_temp("use_internet", False):
        hub = samp.SAMPHubServer(addr="127.0.0.1", web_profile=False)
        hub.start()
        program = Topcat()
    try:
        yield program
    finally:
        program.client.disconnect()
        hub.stop()
