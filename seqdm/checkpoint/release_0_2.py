"""What seqdm 0.2 stored, and how it differs from today's.

It served wrong rows under some settings. No code here serves those again: it only recognizes the
settings, so that such a run goes on with the right rows after a warning.
"""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqdm.checkpoint.rereading import Rules
from seqdm.checkpoint.state import (
    ACROSS_CORPORA,
    AUGMENTED_SAMPLE,
    BUCKETS,
    DATA,
    HELD_OUT,
    QUOTAS,
    STAGES,
    Fingerprint,
    ModuleState,
    RunState,
)
from seqdm.corpus.formats.tables import table_suffix
from seqdm.corpus.raw import RawCorpus
from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.shards import Contents
from seqdm.encode.store import Store
from seqdm.encode.template import Template
from seqdm.errors import log
from seqdm.hashing import digest_value, hash_texts
from seqdm.options.corpus import SIDES
from seqdm.options.prompts import SOURCE
from seqdm.options.settings import SPLITS, Settings
from seqdm.options.spec import CorpusSpec
from seqdm.options.validation import changed_fields
from seqdm.plan.planner import PlanRules
from seqdm.plan.windows import CorpusSize, Draw
from seqdm.ragged import Ragged, from_offsets, join
from seqdm.storage.cache import Cache
from seqdm.tokenizer.vocabulary import Vocabulary

_ROWS_VERSION = 1


# Saved runs


def run_state(saved: dict[str, Any]) -> dict[str, Any]:
    """seqdm 0.2 saved no rows version and, in a Trainer, only Lightning's view of the position."""
    if "format" not in saved:
        at = saved["at"]
        position = {"epoch": at["epoch"], "updates": at["batches"] // at["accumulation"]}
        saved = saved | position | {"format": 1, "finished": at["last"]}
    return {"rows_version": _ROWS_VERSION} | saved


def fingerprint(saved: Fingerprint) -> Fingerprint:
    """seqdm 0.2 held pairs out of each corpus by itself."""
    return saved and saved | {HELD_OUT: {ACROSS_CORPORA: False} | saved[HELD_OUT]}


def recipe(later: PlanRules) -> PlanRules:
    """seqdm 0.2 sized its windows and samples in pairs alone."""
    return later._replace(
        version=2,
        count_windows=_count_windows,
        draw_samples=_draw_samples,
        heaviest_of_all_windows=False,
    )


def _count_windows(pairs: int, tokens: float, in_order: bool) -> int:
    return 1 if in_order else -(-pairs // 131_072)


def _draw_samples(sizes: list[CorpusSize], scheduled: bool) -> list[Draw]:
    ranks = [np.arange(0, one.kept, -(-one.kept // 10_000)) for one in sizes]
    return [Draw({at: ranks[at]}, one.quota) for at, one in enumerate(sizes)]


def made_other_vocabulary(saved: ModuleState, own: Vocabulary, settings: Settings) -> bool:
    """seqdm 0.2 took a tag with fields for one token, and trained on text that it got wrong."""
    corpora = [corpus for split in SPLITS for corpus in settings.corpora(split)]
    unfilled = {tag for one in corpora for tag, filled in one.tags().items() if tag != filled}
    if unfilled & saved.vocabulary.encoder("source").specials.keys():
        return True
    if saved.run is None or saved.run.rows_version > _ROWS_VERSION:
        return False
    if saved.vocabulary.tokenizers == own.tokenizers:
        return False
    if settings.tokenization.pretrained is not None:
        return _misloaded(saved.vocabulary, own)
    misread = any(map(_may_have_misread, settings.corpora("train")))
    return misread or any(settings.augmentation.casing)


def check_weights(saved: ModuleState) -> None:
    """Warn if a checkpoint's model was trained on other input than its settings give today."""
    around = f"{saved.vocabulary.source_prefix}{saved.vocabulary.source_suffix}"
    if saved.run and saved.run.rows_version <= _ROWS_VERSION and "_language}" in around:
        warnings.warn(
            "The checkpoint is from seqdm 0.2, which left {source_language} and {target_language} "
            "unfilled in a prefix or suffix. They are filled in now, unlike in its training.",
            stacklevel=2,
        )


def _misloaded(saved: Vocabulary, own: Vocabulary) -> bool:
    """seqdm 0.2 gave some pretrained tokenizers the right ids, and other rules for using them."""
    return all(saved.encoder(side).ids == own.encoder(side).ids for side in SIDES)


def _may_have_misread(corpus: CorpusSpec) -> bool:
    """seqdm 0.2 read two tables as whole lines, a header as a pair, and some TMX units wrongly."""
    data = corpus.data if isinstance(corpus.data, str) else ""
    numbered = isinstance(corpus.source_column, int) or isinstance(corpus.target_column, int)
    return (
        any(table_suffix(name) for name in (corpus.source, corpus.target) if name)
        or table_suffix(data) == ".tmx"
        or (numbered and corpus.header is None)
    )


class Corrected(NamedTuple):
    fingerprint: Fingerprint  # the saved one, with today's values where a correction explains them
    warning: str = ""
    keeps_position: bool = True


class _Fault(NamedTuple):
    what: str
    keeps_lengths: bool = False


def corrected(
    saved: RunState, now: Fingerprint, corpora: list[EncodedCorpus], settings: Settings
) -> Corrected:
    """Account for the differences that come from rows which seqdm 0.2 served wrongly."""
    before = saved.fingerprint
    if saved.rows_version > _ROWS_VERSION:
        return Corrected(before)
    if before[DATA].startswith(_data_digest(corpora)):
        before = before | {DATA: now[DATA]}
    if before[DATA] != now[DATA]:
        faults = [fault for one in corpora for fault in _faults_in_ids(one, settings)]
        stores = before[HELD_OUT]["corpora"]
        if faults or stores in ([], now[HELD_OUT]["corpora"]):  # or else the text has changed
            faults += [fault for one in corpora for fault in _faults_in_filters(one, settings)]
    elif before.get(AUGMENTED_SAMPLE) != now.get(AUGMENTED_SAMPLE):
        faults = list(_faults_in_augmentation(corpora, settings))
    else:
        faults = []
    if not faults:
        return Corrected(before)
    derived = (QUOTAS, BUCKETS, STAGES, AUGMENTED_SAMPLE)
    same_lengths = all(fault.keeps_lengths for fault in faults)
    same_lengths &= all(before.get(key) == now.get(key) for key in derived)
    what = " and ".join(sorted({fault.what for fault in faults}))
    where = "at its position" if same_lengths else "from a fresh epoch"
    warning = (
        f"The checkpoint is from seqdm 0.2, which {what}. The run goes on with the corrected data, "
        f"{where}. A change of your own to the training data cannot be told from this correction."
    )
    explained = {key: now[key] for key in (DATA, *derived) if key in before and key in now}
    return Corrected(before | explained, warning, same_lengths)


def _data_digest(corpora: list[EncodedCorpus]) -> str:
    """seqdm 0.2 recorded no room for a prompted corpus, which alters no id unless a row is cut."""
    identities = []
    for corpus in corpora:
        store, (heads, tails, max_tokens), kept = corpus.identity
        unused = corpus.spec.prompt and not corpus.truncated
        identities.append([store, [heads, tails, None if unused else max_tokens], kept])
    return digest_value(identities)[:16]


def _faults_in_ids(corpus: EncodedCorpus, settings: Settings) -> Iterator[_Fault]:
    store, template, options = corpus.store, corpus.template, corpus.spec
    wording, vocabulary = template.wording, template.vocabulary
    if _may_have_misread(options):
        yield _Fault("misread some tables and translation memories")
    if wording.continued:
        first_ids = store["target.ids"].take(store["target.offsets"][:-1], mode="clip")
        spaced = wording.answer_space and np.isin(first_ids, _space_ids(template)).any()
        if spaced or store.values("apart").any():
            yield _Fault("ended some prompts differently in training and in predict")
    if _is_prompted(options.prompt, vocabulary) and corpus.truncated:
        yield _Fault("cut long pairs inside a prompt by other rules")
    if wording.chat and settings.tokenization.special_roles:
        yield _Fault(
            "may have served a chat template's rows with an earlier eos", keeps_lengths=True
        )
    known = vocabulary.encoder("source").ids
    if any(tag != filled and filled in known for tag, filled in options.tags().items()):
        yield _Fault("did not fill in the tag's fields", keeps_lengths=True)
    around = f"{vocabulary.source_prefix}{vocabulary.source_suffix}"
    bos = vocabulary.source_head
    if "_language}" in around or (
        bos and vocabulary.source_prefix and template.literal_ids("source")[:1] == bos
    ):
        yield _Fault("read a prefix or suffix by other rules than a prompt")


def _faults_in_filters(corpus: EncodedCorpus, settings: Settings) -> Iterator[_Fault]:
    filters, wording = settings.filters, corpus.template.wording
    if filters.max_ratio and not wording.is_plain:
        yield _Fault("let a prefix or prompt count in max_ratio")
    if filters.deduplicate and corpus.spec.prompt:
        yield _Fault("took pairs under different prompts for duplicates")
    if filters.drop_misaligned and _is_prompted(corpus.spec.prompt, corpus.template.vocabulary):
        yield _Fault("let a prompt count in the search for line shifts")


def _faults_in_augmentation(corpora: list[EncodedCorpus], settings: Settings) -> Iterator[_Fault]:
    if settings.augmentation.transform is not None:
        yield _Fault(
            "spelled out a transform's special tokens and served the sides that it emptied"
        )
    if changed_fields(settings.augmentation).keys() - {"subword_dropout", "transform"}:
        yield _Fault(
            "put noise into placeholders, knew no language's own casing and cased some targets "
            "without their sources"
        )
    if not all(corpus.template.wording.is_plain for corpus in corpora):
        yield _Fault("augmented some of the text around a pair")


# Prepared data. Where the text is at hand, it is prepared again instead.

# Whole lines were read as today. Two tables have another digest now.
READING = Rules("0.2", 3, lambda text: None if text.table or not text.files else 0)


def older_tokenizer_key(key: list[Any], texts: list[RawCorpus]) -> list[Any]:
    """seqdm 0.2's key for a trained tokenizer held each tag with its fields unfilled."""
    return [key[0], [[text.digest, text.spec.tag] for text in texts], *key[2:]]


def older_store(
    contents: Contents, key: dict[str, Any], settings: Settings, cache: Cache
) -> Store | None:
    """What seqdm 0.2 prepared in place of the entry with this key, if the cache has that."""
    entry = cache.find("corpora", _store_key(contents, key, settings))
    if entry is None:
        return None
    corpus, store = contents.spec, Store(entry)
    doubt = ", with extra_columns taken to be in the order given" if "extras" in key else ""
    log.warning(
        "%s %s is served as seqdm 0.2 prepared it%s. Prepare it from its text for all corrections",
        *(corpus.split, corpus.name, doubt),
    )
    arrays = _with_answers_spaces(store, contents.template)
    if corpus.prompt_columns:  # a whole prompt tells duplicates as well as its columns do
        ids = store["source.ids"]
        rows = from_offsets(pa.large_binary(), ids, store["source.offsets"] * ids.itemsize)
        arrays["columns.hashes"] = hash_texts(rows)
    return store.with_arrays(arrays)


def _store_key(contents: Contents, key: dict[str, Any], settings: Settings) -> dict[str, Any]:
    corpus, template, augmentation = contents.spec, contents.template, settings.augmentation
    older = {name: key[name] for name in ("text", "tokenizers", "keeps_text", "rows")}
    if not _is_prompted(corpus.prompt, template.vocabulary):
        return older | {"prefix": key["prefix"]}
    needed = augmentation.changes_text or bool(
        augmentation.subword_dropout and corpus.prompt_columns
    )
    parts = ("{source}" if part == SOURCE else part for part in corpus.prompt_parts)
    filled = "".join(part for part in parts if isinstance(part, str))
    chat, joined = template.vocabulary.chat_template, template.wording.continued
    return older | {
        "prompt": [
            corpus.prompt,
            filled,
            chat,
            joined,
            "target" in corpus.langs,
            template.max_tokens,
        ],
        "keeps_text": corpus.split != "train" or (corpus.augment and needed),
    }


def _with_answers_spaces(store: Store, template: Template) -> dict[str, np.ndarray]:
    """seqdm 0.2 left a prompt's last space in the prompt wherever that was a token by itself."""
    if not template.wording.answer_space:
        return {}
    prompts = Ragged(store["source.ids"], np.diff(store["source.offsets"]))
    last = prompts.offsets[1:] - 1
    moved = np.isin(prompts.values[last], _space_ids(template)).astype(np.int64)
    sides = {"source": Ragged.gather(prompts.values, prompts.starts, prompts.lengths - moved)}
    if "target" in store.sides:
        answers = Ragged(store["target.ids"], np.diff(store["target.offsets"]))
        sides["target"] = join([Ragged.gather(prompts.values, last, moved), answers])
    ids = {f"{side}.ids": rows.values for side, rows in sides.items()}
    return ids | {f"{side}.offsets": rows.offsets for side, rows in sides.items()}


def _space_ids(template: Template) -> list[int]:
    """The tokens that are a space alone, in a byte-level vocabulary or any other."""
    ids = template.vocabulary.encoder("source").ids
    return [ids[token] for token in ("Ġ", "▁", " ") if token in ids]


def _is_prompted(prompt: str | None, vocabulary: Vocabulary) -> bool:
    return bool(prompt or vocabulary.chat_template)
