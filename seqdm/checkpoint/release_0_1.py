"""What seqdm 0.1 stored, and how it differs from today's."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from seqdm.checkpoint.rereading import Rules
from seqdm.checkpoint.state import HELD_OUT, Fingerprint
from seqdm.corpus.files import compression_of
from seqdm.corpus.raw import RawCorpus
from seqdm.options.settings import Settings
from seqdm.plan.grouping import Groups, Sizes, in_turn
from seqdm.plan.planner import PlanRules
from seqdm.tokenizer.encoders.splitting import MARKS_PATTERN
from seqdm.tokenizer.vocabulary import Vocabulary

UNFAIR_UPDATES = "The run keeps plan version 1, whose updates are not fair samples"


def fingerprint(saved: Fingerprint) -> Fingerprint:
    """seqdm 0.1 held pairs out by the run's seed, and recorded neither share nor corpora."""
    if not saved or HELD_OUT in saved:
        return saved
    return saved | {HELD_OUT: {"seed": saved["seed"], "share": 1.0, "corpora": []}}


def bare_loader_state(saved: dict[str, Any]) -> tuple[int, int] | None:
    """A loader saved only its epoch. For such a state, that epoch and the plan version."""
    return (saved["epoch"], 1) if saved.keys() == {"epoch"} else None


def recipe(later: PlanRules) -> PlanRules:
    return later._replace(version=1, group=_by_cost)


def _by_cost(
    sizes: Sizes, updates: int, slots: int, random: np.random.RandomState, heaviest_first: bool
) -> Groups:
    """An update's batches are within 2% of each other in cost, which sorts by corpus or length."""
    if len(sizes) == updates * slots:
        noise = 1 + 0.02 * (2 * random.random_sample(len(sizes)) - 1)
        ranked = np.argsort(sizes.rows * (sizes.source + sizes.target) * noise, kind="stable")
        batches = ranked.reshape(updates, -1)[random.permutation(updates)].ravel()
    else:
        batches = random.permutation(len(sizes))
    if heaviest_first:
        first = sizes.heaviest(slots)
        batches = np.concatenate([first, batches[~np.isin(batches, first)]])
    return in_turn(batches, updates)


def made_other_vocabulary(saved: Vocabulary, own: Vocabulary, settings: Settings) -> bool:
    """seqdm 0.1 split words at marks, never thinned its sample, and knew fewer decoder starts."""
    options = settings.tokenization
    if options.kind in ("bpe", "unigram") and not options.pretrained:
        other_marks = options.keep_marks is None and _keeps_marks(saved) != _keeps_marks(own)
        if other_marks or saved.thinned != own.thinned:
            return True
    started_alike = replace(saved, target_head=own.target_head, code_position=own.code_position)
    other_start = saved.fingerprint != own.fingerprint == started_alike.fingerprint
    return other_start and options.decoder_start_id is None


def _keeps_marks(vocabulary: Vocabulary) -> bool:
    return any(json.dumps(MARKS_PATTERN) in text for text in vocabulary.tokenizers.values())


def _chunks_in_doubt(text: RawCorpus) -> int | None:
    """Whole lines were read as today, unless a file was foreign or had several streams."""
    several_streams = any(compression_of(path) in ("xz", "bz2") for path in text.files)
    if text.table or several_streams:
        return None
    return 1 if text.files else 0


READING = Rules("0.1", 2, _chunks_in_doubt)
