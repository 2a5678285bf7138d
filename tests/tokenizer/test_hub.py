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
    "vocab.json": json.dumps(TOKENS),
    "model.safetensors": "weights",
    "onnx/tokenizer.json": "another",
}
INFO = {"id": "o/n", "sha": COMMIT, "siblings": [{"rfilename": name} for name in FILES]}
TREE = [{"type": "file", "path": name, "size": len(FILES[name]), "oid": COMMIT} for name in FILES]


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.requests.append(name := path.rpartition("/")[2])
        is_api = path.startswith("/api/")
        body = (json.dumps(TREE if "/tree/" in path else INFO) if is_api else FILES[name]).encode()
        status = self.server.failure if self.server.fails("api" if is_api else name) else 200
        self.send_response(status)
        if status == 200:
            self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{len(body):040}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def use_the_hub(status):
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
        server.requests, server.fails, server.failure = [], fails, status
        options = {"pretrained": "o/n", "decoder_start_id": 1}
        module = make_module(None, tokenization=options)
        return module.bos_id, module.eos_id

    # The second of these leaves a folder without the config, which the third must not accept.
    for fails in (lambda _: True, lambda name: "config" in name, lambda _: True):
        with pytest.raises(SeqdmError, match="its files cannot be had from the hub"):
            ids(fails)
    assert ids(fails=lambda _: False) == (1, 2)
    [folder] = Path("hub").glob("*/snapshots/*")
    downloaded = sorted(path.name for path in folder.iterdir())
    assert downloaded == ["tokenizer.json", "tokenizer_config.json", "vocab.json"]
    assert ids(fails=lambda _: False) == (1, 2)
    assert len(server.requests) == 1
    assert ids(fails=lambda _: True) == (1, 2)

    (folder / "vocab.json").unlink()
    constants.HF_HUB_OFFLINE = True
    assert ids(fails=lambda _: True) == (1, 2)
    assert not server.requests


@pytest.mark.parametrize("status", [503, 429])
def test_a_failing_hub_gives_an_error_or_the_cached_files(status):
    outcome = Forked(use_the_hub, status).wait()
    assert not outcome.status, outcome.output
    assert "Fetching" not in outcome.output
