"""From settings to splits. Each step runs on demand, once, and knows nothing of Lightning."""

import warnings
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from seqdm.batching.framing import Frame, make_frame
from seqdm.batching.gather import Part
from seqdm.batching.planner import Planner
from seqdm.corpus.request import SIDES, Request
from seqdm.errors import SeqdmError
from seqdm.hashing import digest_array
from seqdm.prepared.cache import Cache
from seqdm.prepared.inputs import Input, identify
from seqdm.prepared.selection import Candidate, hold_out, select
from seqdm.prepared.store import Store
from seqdm.prepared.vocabularies import obtain_vocabulary
from seqdm.prepared.writer import write_store
from seqdm.settings import SPLITS, Settings
from seqdm.splits import Member, Split
from seqdm.tokenization.vocabulary import Vocabulary, fill_languages

_LARGE_SHARE = 0.1
_REMEDIES = {
    "malformed": "Check the delimiter.",
    "empty": "Check the files and the column names.",
    "held_out": "Lower val_share.",
    "too_long": "Raise Filters(max_length={max_length}), or set truncate=True.",
    "ratio": "Raise Filters(max_ratio={max_ratio}), and check that the sides are aligned.",
    "overlap": "Check that val and test differ from train.",
    "duplicate": "Check that no corpus is listed twice.",
}


class Pipeline:
    def __init__(self, settings: Settings, vocabulary: Vocabulary | None = None) -> None:
        """A given `vocabulary`, from a checkpoint, takes the place of `settings.tokenization`."""
        self.settings, self._given = settings, vocabulary
        self.cache = Cache(settings.cache_dir)
        self._inputs: dict[str, list[Input]] = {}
        self._members: dict[str, list[Member]] = {}
        self._planner: tuple[int, Planner] | None = None

    @cached_property
    def vocabulary(self) -> Vocabulary:
        has_factors = any(request.factors for request in self.settings.requests("train"))
        return self._given or obtain_vocabulary(
            self.settings.tokenization, lambda: self.inputs("train"), has_factors, self.cache
        )

    def has(self, split: str) -> bool:
        held_out = split == "val" and self.settings.val_share is not None
        return bool(getattr(self.settings, "train" if held_out else split))

    def prepare(self, splits: tuple[str, ...] = SPLITS) -> None:
        # A missing test file should not come to light only after hours of encoding.
        for split in splits:
            self.inputs(split)
        for split in filter(self.has, splits):
            self.members(split)

    def inputs(self, split: str) -> list[Input]:
        if split not in self._inputs:
            requests = self.settings.requests(split)
            self._inputs[split] = [identify(request, self.cache) for request in requests]
        return self._inputs[split]

    def members(self, split: str) -> list[Member]:
        if not self.has(split):
            other = " or `val_share`" if split == "val" else ""
            raise SeqdmError(f"There is no {split} split. Give the module `{split}`{other}.")
        if split not in self._members:
            if split == "val" and self.settings.val_share is not None:
                self._members[split] = [
                    self._member(item, replace(item.request, split="val"), numbers)
                    for item, numbers in zip(self.inputs("train"), self._held_out, strict=True)
                ]
            else:
                self._members[split] = [
                    self._member(item, item.request) for item in self.inputs(split)
                ]
        return self._members[split]

    @cached_property
    def train(self) -> Split:
        members, filters = self.members("train"), self.settings.filters
        unseen = [
            member.part.store
            for split in filter(self.has, ("val", "test"))
            for member in self.members(split)
        ]
        candidates = [
            self._candidate(member, held_out)
            for member, held_out in zip(members, self._held_out, strict=True)
        ]
        selections = select(candidates, filters, unseen)
        selected = []
        for member, candidate, selection in zip(members, candidates, selections, strict=True):
            part = replace(member.part, room=candidate.room if filters.truncate else None)
            selected.append(replace(member, part=part, selection=selection))
            self._check_drops(member, selection.counts)
        return Split(selected, self.vocabulary, self.settings)

    def evaluation(self, split: str) -> list[Split]:
        """One for each corpus, since each is scored on its own."""
        return [Split([member], self.vocabulary, self.settings) for member in self.members(split)]

    def train_planner(self, slots: int) -> Planner:
        slots = 1 if self.settings.batching.tokens_per_update else slots
        if self._planner is None or self._planner[0] != slots:
            self._planner = slots, self.train.planner(slots)
        return self._planner[1]

    def evaluation_planner(self, split: Split, world_size: int) -> Planner:
        """In training's buckets if they are known, so that a compiled model meets no new ones."""
        known = "train" in vars(self) and split.members[0].part.frame.labelled
        return split.planner(world_size, self.train.shapes if known else None)

    @cached_property
    def _held_out(self) -> list[np.ndarray]:
        share, members = self.settings.val_share, self.members("train")
        if share is None:
            return [np.zeros(0, np.int64) for _ in members]
        picks = [hold_out(member.part.store, share, self.settings.seed) for member in members]
        for member, numbers in zip(members, picks, strict=True):
            if not len(numbers):
                raise SeqdmError(f"{member.files[0]} holds only empty pairs. {_REMEDIES['empty']}")
        return picks

    def _member(self, item: Input, request: Request, numbers: np.ndarray | None = None) -> Member:
        vocabulary = self.vocabulary
        frame = make_frame(vocabulary, request, self.settings.batching)
        expected = [key for key in vocabulary.factors if key.partition(".")[0] in request.langs]
        if list(request.factors) != expected:
            raise SeqdmError(
                f"The {request.split} corpus {request.name} has the factors "
                f"{list(request.factors)}, but training has {expected}. Give every Corpus the same "
                "number of source_factors and target_factors."
            )
        key = {
            "text": item.digest,
            "tokenizers": vocabulary.encoding_fingerprint,
            "prefix": self._prefix(request),
            "keeps_text": request.split != "train",
            "rows": None if numbers is None else digest_array(numbers),
        }

        def build(folder: Path) -> dict[str, Any]:
            manifest = write_store(folder, item.chunks(), request, vocabulary, numbers)
            return {"about": f"{request.split}: {item.names[0]}", **manifest}

        store = Store(self.cache.entry("corpora", key, build))
        return Member(request, item.names, Part(store, frame))

    def _prefix(self, request: Request) -> str:
        prefix = self.vocabulary.source_prefix
        return fill_languages(prefix, request.source_lang, request.target_lang)

    def _candidate(self, member: Member, held_out: np.ndarray) -> Candidate:
        request, prefix = member.request, self._prefix(member.request).rstrip()
        prefix_tokens = len(self.vocabulary.encode([prefix], "source")[0]) if prefix else 0
        direction = (request.source_lang, request.target_lang, request.corpus.tag)
        room = {side: self._room(member.part.frame, side) for side in SIDES}
        return Candidate(member.part.store, room, prefix_tokens, held_out, direction)

    def _room(self, frame: Frame, side: str) -> int:
        limit = self.settings.filters.limit(side)
        if limit <= frame.extra(side):
            raise SeqdmError(
                f"Filters(max_length={limit}) leaves no room for text beside the {side}'s "
                f"{frame.extra(side)} special tokens. Raise it."
            )
        return limit - frame.extra(side)

    def _check_drops(self, member: Member, counts: dict[str, int]) -> None:
        drops = {reason: counts[reason] for reason in _REMEDIES if counts[reason]}
        if counts["kept"]:
            drops.pop("held_out", None)
        read, dropped = len(member.part.store), sum(drops.values())
        if dropped <= _LARGE_SHARE * read:
            return
        causes = ", ".join(f"{count:,} {reason}" for reason, count in drops.items())
        remedies = " ".join(
            _REMEDIES[reason].format(**vars(self.settings.filters))
            for reason in drops
            if not counts["kept"] or drops[reason] == max(drops.values())
        )
        message = f"{dropped:,} of the {read:,} pairs in {member.files[0]} are dropped ({causes})."
        if not counts["kept"]:
            raise SeqdmError(f"{message} None is left. {remedies}")
        warnings.warn(f"{message} {remedies} `seqdm inspect` shows them.", stacklevel=2)
