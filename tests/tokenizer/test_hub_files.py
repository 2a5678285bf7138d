"""A hub that fails now and then, on loopback."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models

from seqdm import SeqdmError
from tests.processes import Forked
from tests.support import make_module

COMMIT = "a" * 40
TOKENS = {"<|endoftext|>": 0, "<start>": 1, "<end>": 2, "a": 3}
FILES = {
    "tokenizer.json": Tokenizer(models.WordLevel(TOKENS, "<|endoftext|>")).to_str(),
    "tokenizer_config.json": json.dumps({"bos_token": "<start>", "eos_token": "<end>"}),
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(name := self.path.rpartition("/")[2].partition("?")[0])
        listing = {"id": "o/n", "sha": COMMIT, "siblings": [{"rfilename": one} for one in FILES]}
        is_api = self.path.startswith("/api/")
        body = (json.dumps(listing) if is_api else FILES.get(name, "")).encode()
        status = self.server.status_of("api" if is_api else name) or (200 if body else 404)
        self.send_response(status)
        if status == 404 and not is_api:
            self.send_header("X-Error-Code", "EntryNotFound")
        if status in (200, 404):
            self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{len(body):040}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def use_the_hub(lists, status):
    """In a process of its own, since the hub's client reads its settings once."""
    import huggingface_hub.constants
    import huggingface_hub.file_download
    import huggingface_hub.hf_api
    import huggingface_hub.utils._http

    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    constants, address = huggingface_hub.constants, f"http://127.0.0.1:{server.server_port}"
    constants.ENDPOINT = huggingface_hub.hf_api.api.endpoint = address
    for holder in (constants, huggingface_hub.file_download):  # older clients have it twice
        holder.HUGGINGFACE_CO_URL_TEMPLATE = address + "/{repo_id}/resolve/{revision}/{filename}"
    constants.HF_HUB_CACHE = str(Path("hub").absolute())
    huggingface_hub.utils._http.time.sleep = lambda _: None
    os.environ["NO_PROXY"] = "127.0.0.1"

    def ids(fails):
        server.requests = []
        no_list = {"api": None if lists else 404}
        server.status_of = lambda name: status if fails(name) else no_list.get(name)
        options = {"pretrained": "o/n", "decoder_start_id": 1}
        module = make_module(None, tokenization=options)
        return module.bos_id, module.eos_id

    with pytest.raises(SeqdmError, match=r"config\.json cannot be had from the hub"):
        ids(fails=lambda name: "config" in name)
    assert ids(fails=lambda _: False) == (1, 2)
    assert ids(fails=lambda _: False) == (1, 2)
    assert len(server.requests) == 1 or not lists
    assert ids(fails=lambda _: True) == (1, 2)


@pytest.mark.parametrize(("lists", "status"), [(True, 503), (False, 429)])
def test_a_failing_hub_gives_an_error_or_the_cached_files(lists, status):
    outcome = Forked(use_the_hub, lists, status).wait()
    assert not outcome.status, outcome.output
