"""A split ready to serve: its corpora, their lengths and, for training, the pairs kept."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqdm.batching.collate import Collator
from seqdm.batching.gather import Part
from seqdm.batching.mixing import Mixture, quotas
from seqdm.batching.planner import Planner
from seqdm.batching.shapes import Shapes, make_buckets
from seqdm.batching.sorting import Lengths
from seqdm.corpus.request import SIDES, Request
from seqdm.errors import SeqdmError
from seqdm.hashing import digest_array, digest_value
from seqdm.prepared.selection import KEPT, Selection
from seqdm.settings import Settings
from seqdm.tokenization.factors import factor_keys
from seqdm.tokenization.vocabulary import Vocabulary


@dataclass
class Member:
    """One corpus of a split."""

    request: Request
    files: list[str]
    part: Part
    selection: Selection | None = None  # None in evaluation, which keeps every pair

    @property
    def kept_count(self) -> int:
        return self.selection.counts["kept"] if self.selection else len(self.part.store)

    def kept(self, block: slice) -> np.ndarray:
        if self.selection is None:
            return np.ones(block.stop - block.start, bool)
        return self.selection.reasons[block] == KEPT

    def extents(self, block: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.part.frame.extents(*(self.part.tokens(side, block) for side in SIDES))

    def place(self, row: int) -> str:
        files, lines = self.part.store.places(np.array([row]))
        return f"{self.files[files[0]]}, line {lines[0]}"


@dataclass
class Split:
    """Pairs are numbered through all members, dropped ones included."""

    members: list[Member]
    vocabulary: Vocabulary
    settings: Settings

    @property
    def training(self) -> bool:
        return self.members[0].selection is not None

    @cached_property
    def _firsts(self) -> list[int]:
        return np.cumsum([0, *(len(member.part.store) for member in self.members)]).tolist()

    @cached_property
    def lengths(self) -> Lengths:
        """Zero for dropped pairs."""
        limit = sum(self.settings.filters.limit(side) for side in SIDES)
        dtype = np.uint16 if self.training and limit < 1 << 16 else np.uint32
        source, target = np.zeros((2, self._firsts[-1]), dtype)
        frame = self.members[0].part.frame
        labels = np.zeros_like(target) if frame.decoder_only or not frame.labelled else target
        for member, first in zip(self.members, self._firsts, strict=False):
            for block in member.part.store.blocks():
                kept = member.kept(block)
                for array, sizes in zip(
                    (source, target, labels), member.extents(block), strict=True
                ):
                    array[first + block.start : first + block.stop] = sizes * kept
        return Lengths(source, target, labels)

    @cached_property
    def fingerprint(self) -> str:
        return digest_value(
            [
                [
                    member.part.store.fingerprint,
                    [member.part.frame.heads, member.part.frame.tails, member.part.room],
                    member.selection
                    and digest_array(np.packbits(member.selection.reasons == KEPT)),
                ]
                for member in self.members
            ]
        )

    @cached_property
    def quotas(self) -> list[int]:
        """Each member's pairs in one epoch."""
        sizes, batching = [member.kept_count for member in self.members], self.settings.batching
        if not (self.training and self.settings.mixed):
            return sizes
        weights = [member.request.corpus.weight for member in self.members]
        if any(weights):
            shares = [weight or 1.0 for weight in weights]
        else:
            shares = [(size / max(sizes)) ** (1 / (batching.temperature or 1)) for size in sizes]
        counts = quotas(shares, batching.epoch_size or sum(sizes))
        if 0 in counts:
            raise SeqdmError(
                f"{self.members[counts.index(0)].request.name} would get no pair in an epoch of "
                f"{sum(counts):,}. Raise its weight or Batching(epoch_size=...)."
            )
        return counts

    @cached_property
    def shapes(self) -> Shapes:
        """The padded shapes. Training's are used for evaluation too, where it is at hand."""
        batching, filters = self.settings.batching, self.settings.filters
        if batching.bucket_width is None:
            return Shapes(batching)
        source, target = (filters.limit(side) for side in SIDES)
        ratio = 1.0
        if batching.layout == "decoder_only":
            source, target = 0, target + source * bool(self.members[0].request.source_lang)
        elif batching.bucket_scaling and self.members[0].part.frame.labelled:
            lengths = self.lengths
            ratios = lengths.target / np.maximum(lengths.source, 1).astype(np.float32)
            ratio = float(ratios.sum(dtype=np.float64)) / int(np.count_nonzero(lengths.source))
        return Shapes(batching, tuple(make_buckets(source, target, batching.bucket_width, ratio)))

    def planner(self, slots: int, shapes: Shapes | None = None) -> Planner:
        shapes = shapes or self.shapes
        self._check_budget(shapes)
        corpora = [self._kept_pairs(at) for at in range(len(self.members))]
        pairs: np.ndarray | Mixture
        if self.training and self.settings.mixed:
            pairs = Mixture(corpora, self.quotas)
        else:
            pairs = corpora[0] if len(corpora) == 1 else np.concatenate(corpora)
        del corpora
        seed = self.settings.seed if self.training else None
        return Planner(self.lengths, pairs, shapes, seed=seed, slots=slots)

    def collator(self) -> Collator:
        request = self.members[0].request
        return Collator(
            [member.part for member in self.members],
            self.vocabulary.pad_id,
            self.settings.batching.pad_to_multiple_of,
            {side: len(factor_keys(self.vocabulary, side)) for side in SIDES},
            prompts=request.split == "predict" or not (self.training or not request.source_lang),
        )

    def _kept_pairs(self, at: int) -> np.ndarray:
        member, filled = self.members[at], 0
        pairs = np.empty(member.kept_count, np.uint32 if self._firsts[-1] < 1 << 32 else np.int64)
        for block in member.part.store.blocks():
            rows = np.flatnonzero(member.kept(block))
            pairs[filled : filled + len(rows)] = rows + (self._firsts[at] + block.start)
            filled += len(rows)
        return pairs

    def _check_budget(self, shapes: Shapes) -> None:
        batching, lengths = self.settings.batching, self.lengths
        longest = np.array([lengths.source.argmax(), lengths.target.argmax()])
        widths = np.maximum(*shapes.pad(lengths.source[longest], lengths.target[longest]))
        pair, width = int(longest[widths.argmax()]), int(widths.max())
        needed = width * (batching.rows_multiple_of if self.training else 1)
        if needed <= batching.max_tokens:
            return
        at = int(np.searchsorted(self._firsts, pair, "right")) - 1
        place = self.members[at].place(pair - self._firsts[at])
        if self.training:
            raise SeqdmError(
                f"Batching(max_tokens={batching.max_tokens}) is too small for {place}, which "
                f"Filters(max_length={self.settings.filters.max_length}) keeps and whose batch "
                f"needs {needed} padded tokens. Raise max_tokens to {needed} or lower max_length."
            )
        warnings.warn(
            f"{place} takes {width} tokens, more than Batching(max_tokens={batching.max_tokens}). "
            "Evaluation drops nothing, so each such pair goes alone in a batch over the budget.",
            stacklevel=2,
        )
