"""What the tests know of the ten published chat templates, and a tokenizer to run them on."""

import json
import re
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import hf_hub_download

from tests.support import SMOL

# Each template's tokens that end an answer, beside the tokenizer's eos.
END_OF_TURN = {
    "cohere2": ["<|END_RESPONSE|>", "<|END_OF_TURN_TOKEN|>"],
    "deepseekv3": ["<｜end▁of▁sentence｜>"],  # noqa: RUF001
    "gemma3": ["<end_of_turn>"],
    "glm4moe": ["<|user|>"],
    "gptoss": ["<|return|>"],
    "llama3_2": ["<|eot_id|>"],
    "phi3_5": ["<|end|>"],
    "qwen2_5": [],
    "qwen3": [],
    "qwen3_5_think": [],
}
CONTROL = re.compile(r"<[|｜][^|｜\s]+[|｜]>|<(?:start|end)_of_turn>|\[gMASK\]|<sop>")  # noqa: RUF001
_FOLDER = TemporaryDirectory()


@cache
def small_smol():
    """The folder of SmolLM2's tokenizer without its rarer words, which loads far more quickly.

    All tokens without a letter stay, since white space and marks decide where answers begin.
    """
    for name in ("config", "generation_config", "special_tokens_map", "tokenizer_config"):
        shutil.copy(hf_hub_download(SMOL, f"{name}.json"), _FOLDER.name)
    config = json.loads(Path(hf_hub_download(SMOL, "tokenizer.json")).read_bytes())
    ids, merges = config["model"]["vocab"], config["model"]["merges"]
    kept = [
        one for one in sorted(ids, key=ids.get) if ids[one] < 1500 or not re.search("[A-Za-z]", one)
    ]
    vocab = {token: at for at, token in enumerate(kept)}
    merges = [pair for pair in merges if vocab.keys() >= {*pair.split(), pair.replace(" ", "")}]
    config["model"] |= {"vocab": vocab, "merges": merges}
    Path(_FOLDER.name, "tokenizer.json").write_text(json.dumps(config))
    return _FOLDER.name
