"""Text that the tokenizer has no ids for."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from seqdm.encode.corpus import EncodedCorpus
from seqdm.findings.examination import Inspector, Sample
from seqdm.findings.finding import Finding, share
from seqdm.options.spec import side_of
from seqdm.ragged import Ragged
from seqdm.tokenizer.vocabulary import Vocabulary

_MOST_NAMED = 20


def find(examined: Inspector, sample: Sample) -> Iterator[Finding]:
    corpus, unk_id = examined.corpus, examined.vocabulary.unk_id
    if unk_id is None:
        return
    for key in [*corpus.store.sides, *corpus.spec.rejected_column]:
        side, name = side_of(key), key.rpartition(".")[2]
        rows, count = _unknown_in(corpus, key, unk_id)
        literal = corpus.template.literal_tokens(side) * len(corpus)
        total = max(len(corpus.store[f"{key}.ids"]) - literal, count)
        if count > total / 1000:
            texts = (
                sample.texts[key].to_pylist()
                if key == side
                else corpus.store.texts(key, sample.rows)
            )
            lost = _what_is_lost(texts, examined.vocabulary, side, unk_id)
            yield Finding.of_rows(
                rows,
                kind="unknown_tokens",
                what=f"{share(count, total, f'{name} tokens')} are unk.{lost}",
                remedy="Use a tokenizer that covers this text, such as the default byte-level BPE.",
                serious=count > 0.02 * total,
            )


def _unknown_in(corpus: EncodedCorpus, key: str, unk_id: int) -> tuple[np.ndarray, int]:
    """The rows that have an unk, and the number of those tokens, without the template's own."""
    store, in_template = corpus.store, corpus.template.literal_ids(side_of(key)).count(unk_id)
    ids, offsets, rows, total = store[f"{key}.ids"], store[f"{key}.offsets"], [], 0
    for block in store.blocks():
        bounds = offsets[block.start : block.stop + 1]
        counts = (
            Ragged(ids[bounds[0] : bounds[-1]], np.diff(bounds)).count_of([unk_id]) - in_template
        )
        rows.append(np.flatnonzero(counts > 0) + block.start)
        total += int(counts[counts > 0].sum())
    return np.concatenate(rows), total


def _what_is_lost(texts: list[str], vocabulary: Vocabulary, side: str, unk_id: int) -> str:
    """A sentence that names the commonest characters without an id, or such words."""
    encoder, delimiter = vocabulary.encoder(side), vocabulary.delimiter
    words = encoder.whole_words
    if words:
        counts = Counter((delimiter or " ").join(texts).split(delimiter))
        distinct = [word for word, _ in counts.most_common()]
    else:
        distinct = _characters_by_frequency("".join(texts))
    encoded = encoder.encode_plainly(pa.array(distinct, pa.large_string()))
    lost = [distinct[at][:40] for at in np.flatnonzero(encoded.count_of([unk_id]))]
    listed = " ".join(unit if unit.isprintable() else ascii(unit) for unit in lost[:_MOST_NAMED])
    more = f" and {len(lost) - _MOST_NAMED:,} more" if len(lost) > _MOST_NAMED else ""
    return f" The {'words' if words else 'characters'} lost: {listed}{more}." if lost else ""


def _characters_by_frequency(text: str) -> list[str]:
    counts = np.bincount(np.frombuffer(text.encode("utf-32-le"), "<u4"))
    points = np.flatnonzero(counts)
    return list(map(chr, points[np.argsort(-counts[points], kind="stable")]))
