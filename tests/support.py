"""Small corpora, and ways to look at what a module serves."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import sentencepiece
from hypothesis import strategies as st

from seqdm import TranslationDataModule

ROOT = Path(__file__).parents[1]
INPUTS = ROOT / "tests/inputs"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = [a + b for a in ("ka", "lo", "mi", "nu", "pe", "ri") for b in ("n", "st", "ba", "xo", "ü")]


def random_pairs(count, seed=0, longest=12):
    generator = random.Random(seed)
    pairs = []
    for _ in range(count):
        words = generator.choices(WORDS, k=generator.randint(1, longest))
        target = [word.upper() for word in words][generator.randint(0, 1) :]
        pairs.append((" ".join(words), " ".join([*target, generator.choice(WORDS)])))
    return pairs


def write_pairs(prefix, pairs, langs=("de", "en")):
    for side, lang in enumerate(langs):
        Path(f"{prefix}.{lang}").write_bytes("".join(f"{pair[side]}\n" for pair in pairs).encode())
    return str(prefix)


def train_pieces(path, lines, size=600, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=file,
            vocab_size=size,
            hard_vocab_limit=False,
            minloglevel=2,
            num_threads=1,
            **options,
        )
    return sentencepiece.SentencePieceProcessor(str(path))


@st.composite
def damaged(draw, data):
    """Arbitrary bytes, or `data` with a few stretches replaced by them."""
    marks = st.sampled_from([b"\xff\xfe", b"\xef\xbb\xbf", b"BZh9", b"\xfd7zXZ\0", b"de", b"id"])
    syntax = st.lists(st.sampled_from(b'\t\n\r ,;"\\{}[]<>&:/-_\0019e'), max_size=4).map(bytes)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        stop = start + draw(st.sampled_from([0, 1, 4, len(data)]))
        data = data[:start] + draw(st.binary() | marks | syntax) + data[stop:]
    return data


def make_module(train="train", **arguments):
    defaults = {"source_lang": "de", "target_lang": "en", "tokenization": {"vocab_size": 330}}
    return TranslationDataModule(train=train, **defaults | arguments)


def module_of(pairs, **arguments):
    return make_module(write_pairs("train", pairs), **arguments)


def prepared(module, *splits):
    """What the module has prepared once it has its vocabulary and these splits."""
    return module._prepare(splits)


def served(module, split="train"):
    """{index: (source, target)}, decoded from the batches."""
    found = {}
    for batch in getattr(module, f"{split}_dataloader")():
        texts = zip(
            module.decode(batch.source_ids, side="source"), module.decode(batch.labels), strict=True
        )
        for index, pair in zip(batch.indices.tolist(), texts, strict=True):
            assert index not in found
            if index >= 0:
                found[index] = pair
    return dict(sorted(found.items()))


def rows_of(loader):
    """Each pair's source, decoder input and labels, without padding."""
    rows = {}
    for batch in loader:
        fields = [one.numpy() for one in (batch.source_ids, batch.target_ids, batch.labels)]
        masks = (batch.source_padding_mask, batch.target_padding_mask, batch.labels == -100)
        real = [~mask.numpy() for mask in masks]
        for at, index in enumerate(batch.indices.tolist()):
            rows[index] = [
                field[at][shown[at]].tolist() for field, shown in zip(fields, real, strict=True)
            ]
    return [rows[index] for index in sorted(rows) if index >= 0]


def kept(module):
    """The corpus and index of each pair in a training epoch, in order."""
    columns = ((batch.corpus_ids.tolist(), batch.indices.tolist()) for batch in module.loader())
    return sorted(pair for both in columns for pair in zip(*both, strict=True))


def indices(loader):
    return [batch.indices.tolist() for batch in loader]


def train_report(module):
    return module.report()["splits"]["train"][0]


def dropped_lines(module):
    drops = train_report(module)["dropped"].items()
    return {reason: [example["line"] for example in drop["examples"]] for reason, drop in drops}


def cache_entries(kind, cache="cache"):
    """Each entry's manifest time, which shows whether it was built again."""
    manifests = Path(cache).glob(f"{kind}/*/manifest.json")
    return {path.parent.name: path.stat().st_mtime_ns for path in manifests}


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def child_environment():
    # Lightning leaves rank variables behind in the process that ran a Trainer.
    leftovers = ("LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
    env = {key: value for key, value in os.environ.items() if key not in leftovers}
    paths = os.pathsep.join(filter(None, [str(ROOT), env.get("PYTHONPATH")]))
    env |= {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1", "COLUMNS": "200"}
    if sys.platform == "linux":
        env["GLOO_SOCKET_IFNAME"] = "lo"
    return env


def run_python(*arguments):
    """Run a fresh interpreter, which must succeed. Returns its output."""
    ended = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=child_environment(),
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=600,
        check=False,
    )
    assert not ended.returncode, ended.stdout[-6000:]
    return ended.stdout
