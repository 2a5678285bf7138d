"""Use a module's tokenizer and framing outside its splits."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from seqdm.batches.batch import Batch
from seqdm.batches.collator import Collator, make_layout
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.options import SplitCorpus
from seqdm.errors import SeqdmError
from seqdm.planning.dealing import BatchSpec
from seqdm.prepared.data import PreparedData
from seqdm.prepared.framing import make_frame
from seqdm.serving.workers import to_batch
from seqdm.tokenization import export
from seqdm.validation import check_names

_FRAMING = ("source_lang", "target_lang", "tag", "prompt")


def collate(data: PreparedData, texts: Any, options: dict[str, Any]) -> Batch:
    check_names("collate", options, _FRAMING)
    try:
        column = pa.array([] if isinstance(texts, str) else list(texts), pa.large_string())
    except (TypeError, ValueError):
        column = pa.array([])
    if not len(column) or column.null_count:
        raise SeqdmError("collate takes a list of strings, with at least one.")
    corpus = _input_corpus(data, options)
    if corpus.prompt_columns:
        raise SeqdmError("The prompt has columns. Give collate a prompt=... with their values.")
    chunk = Chunk(dict.fromkeys(corpus.langs, column), np.arange(len(column)) + 1)
    layout = make_layout(data.settings.batching, data.vocabulary, corpus)
    spec = BatchSpec(np.arange(len(column)), len(column), 0, 0, 0.0)
    return to_batch(Collator([data.in_memory(chunk, corpus)], layout)[spec])


def save_tokenizer(data: PreparedData, folder: Path) -> None:
    vocabulary = data.vocabulary
    head, tail = vocabulary.source_head, vocabulary.tail
    if vocabulary.code_position:
        frame = make_frame(vocabulary, _input_corpus(data, {"tag": None}), data.settings.batching)
        head, tail = frame.heads["source"], frame.tails["source"]
    export.save(vocabulary, folder.expanduser(), head, tail)


def _input_corpus(data: PreparedData, options: dict[str, Any]) -> SplitCorpus:
    """Framed as the module's corpora are, as far as those of one split agree."""
    settings, shared = data.settings, {}
    corpora = next(filter(None, map(settings.corpora, ("predict", "test", "val", "train"))), [])
    for name in _FRAMING:
        values = {getattr(corpus, name) for corpus in corpora}
        if len(values) == 1:
            shared[name] = values.pop()
        elif values and name.endswith("_lang"):
            shared[name] = getattr(settings, name) or getattr(corpora[0], name)
    given = {"data": "texts", **shared, **options}
    return replace(settings, predict=given).corpora("predict")[0]
