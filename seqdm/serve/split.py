"""A split ready to plan: its corpora's pairs, numbered through all of them, dropped ones too."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, starmap

import numpy as np

from seqdm.augment.augmenter import Augmenter
from seqdm.augment.denoiser import Denoiser
from seqdm.batch.collator import Collator
from seqdm.batch.layout import Layout, layout_of
from seqdm.batch.rows import Rows, StoredRows
from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.store import SPANS
from seqdm.errors import SeqdmError
from seqdm.hashing import digest_array, digest_value
from seqdm.options.corpus import SIDES
from seqdm.options.groups import Augmentation, Batching, Filters
from seqdm.options.spec import REJECTED, is_mixed
from seqdm.plan.mixing import Mixture, Stages, quotas_by_stage
from seqdm.plan.planner import PLAIN_VERSION, WINDOWS_VERSION, Planner, PlanRules
from seqdm.plan.shapes import Bucket, Lengths, Shapes
from seqdm.plan.windows import CorpusSize, Growth, Sample, SampleSpec
from seqdm.ragged import Ragged
from seqdm.storage.shared import Arrays, SharedArrays
from seqdm.storage.state import HoldOut


def lengths_of(corpora: list[EncodedCorpus], layout: Layout, dtype: type[np.integer]) -> Lengths:
    """What each stored pair takes in a batch. A dropped pair takes nothing."""
    source, target = np.zeros((2, sum(map(len, corpora))), dtype)
    labels = target if _labels_fill_target(corpora, layout) else np.zeros_like(target)
    first = 0
    for corpus in corpora:
        for block in corpus.store.blocks():
            sizes = _extents(corpus, layout, block)
            rows, kept = slice(first + block.start, first + block.stop), corpus.kept(block)
            source[rows] = np.where(kept, sizes.source, 0)
            target[rows] = np.where(kept, sizes.target, 0)
            labels[rows] = np.where(kept, sizes.labels, 0)
        first += len(corpus)
    return Lengths(source, target, labels)


def _labels_fill_target(corpora: list[EncodedCorpus], layout: Layout) -> bool:
    return layout.labels_fill_target and not corpora[0].spec.rejected


def _extents(corpus: EncodedCorpus, layout: Layout, block: slice) -> Lengths:
    store, source = corpus.store, corpus.widths("source", block)
    sizes = layout.extents(source, corpus.widths("target", block))
    if corpus.spec.rejected:  # both are padded alike, and only the better one's labels count
        worse = layout.extents(source, corpus.widths(REJECTED, block))
        return replace(sizes, target=np.maximum(sizes.target, worse.target))
    if f"{SPANS}.ids" in store:
        rows = np.arange(block.start, block.stop)
        spans = Ragged.gather(store[f"{SPANS}.ids"], *store.spans(SPANS, rows))
        return layout.with_answers(sizes, spans)
    return sizes


class Split:
    """All training corpora together, or one evaluation corpus, since each is scored on its own."""

    def __init__(
        self,
        corpora: list[EncodedCorpus],
        *,
        batching: Batching,
        filters: Filters,
        augmentation: Augmentation,
        seed: int,
        hold_out: HoldOut,
        buckets: tuple[Bucket, ...] = (),
    ) -> None:
        """`augmentation` is the module's own. Any `buckets` take the place of the split's."""
        self.corpora, self.vocabulary = corpora, corpora[0].template.vocabulary
        self.batching, self.filters, self.augmentation = batching, filters, augmentation
        self.name, self.seed, self.hold_out = corpora[0].spec.split, seed, hold_out
        specs = [corpus.spec for corpus in corpora]
        self.is_mixed = self.training and is_mixed(specs, batching)
        self.layout = layout_of(batching, *specs)
        extras = max((list(spec.extras.values()) for spec in specs), key=len)
        given = min(corpus.frame.given for corpus in corpora)
        self.collator = Collator(self.layout, self.vocabulary.pad_id, extras, given)
        self.plain = PlainRows(StoredRows(corpora), Denoiser(corpora, seed), self.training)
        # Each corpus's first pair number, and then the total.
        self.firsts: list[int] = self.plain.firsts.tolist()
        augments = self.training and any(spec.augmentation.is_on for spec in specs)
        self.augmenter = Augmenter(corpora, filters, seed) if augments else None
        self._buckets = buckets
        self._growths: dict[int, Growth] = {}  # by plan version
        self._last_planner: dict[tuple[int, PlanRules], Planner] = {}

    @property
    def training(self) -> bool:
        return self.name == "train"

    @cached_property
    def fingerprint(self) -> str:
        return digest_value([corpus.identity for corpus in self.corpora])

    @cached_property
    def _sharing(self) -> SharedArrays:
        return SharedArrays([self.fingerprint, repr(self.layout)], self.firsts[-1])

    @cached_property
    def lengths(self) -> Lengths:
        """What each pair takes in a batch when it is plain. A dropped pair takes nothing."""
        limit = sum(self.filters.limit(side) for side in SIDES)
        dtype = np.uint16 if self.training and limit < 1 << 16 else np.uint32
        names = (
            ["source", "target"]
            if _labels_fill_target(self.corpora, self.layout)
            else ["source", "target", "labels"]
        )

        def make() -> Arrays:
            lengths = lengths_of(self.corpora, self.layout, dtype)
            return {name: getattr(lengths, name) for name in names}

        arrays = self._sharing.arrays(f"lengths as {dtype.__name__}", make)
        return Lengths(**{"labels": arrays["target"]} | arrays)

    def lengths_of_rows(self, rows: Rows) -> Lengths:
        """What each of these framed rows takes in a batch."""
        source, target = (rows[side].lengths for side in SIDES)
        sizes = self.layout.extents(source, target - 1 if self.corpora[0].frame.shifted else target)
        return self.layout.with_answers(sizes, rows[SPANS]) if SPANS in rows.columns else sizes

    @cached_property
    def sizes(self) -> list[CorpusSize]:
        sizes, lengths = [], self.lengths
        for corpus, quota, pairs in zip(
            self.corpora, self.quotas, starmap(slice, pairwise(self.firsts)), strict=True
        ):
            kept = corpus.kept_count
            source, target, labels = (one[pairs].sum() / kept for one in vars(lengths).values())
            sizes.append(CorpusSize(kept, quota, source + target, labels))
        return sizes

    @property
    def quotas(self) -> list[int]:
        """Each corpus's pairs in epoch 0."""
        return self.stages[0]

    @property
    def scheduled(self) -> bool:
        return any(corpus.spec.scheduled for corpus in self.corpora)

    @cached_property
    def stages(self) -> Stages:
        """The quotas from each epoch on at which they change."""
        sizes = [corpus.kept_count for corpus in self.corpora]
        if not self.is_mixed:
            return {0: sizes}
        return quotas_by_stage([corpus.spec for corpus in self.corpora], sizes, self.batching)

    def growth(self, rules: PlanRules) -> Growth | None:
        """How augmentation changes the lengths of a sample, or None without augmentation."""
        if self.augmenter and rules.version not in self._growths:
            draws = rules.draw_samples(self.sizes, self.scheduled)
            samples = [self._sample(draw, self.augmenter) for draw in draws]
            widest = self._widest_allowed
            self._growths[rules.version] = Growth(samples, self.sizes, self.scheduled, widest)
        return self._growths.get(rules.version)

    def _sample(self, draw: SampleSpec, augmenter: Augmenter) -> Sample:
        def make() -> np.ndarray:
            return np.concatenate(
                [self._kept_pairs(at)[ranks] for at, ranks in draw.indices.items()]
            )

        key = [[at, digest_array(ranks)] for at, ranks in draw.indices.items()]
        pairs = self._sharing.given(key).array("sample", make).astype(np.int64)
        plain, (rows, usable) = self.lengths.take(pairs), augmenter.change(pairs, 0)
        return Sample(plain, self.lengths_of_rows(rows).where(usable, plain), draw.weight)

    @cached_property
    def shapes(self) -> Shapes:
        batching, copies = self.batching, 2 if self.corpora[0].spec.rejected else 1
        if batching.bucket_width is None:
            return Shapes(batching, (), copies)
        source, target = map(self.filters.limit, SIDES)
        width = batching.bucket_width

        def make() -> np.ndarray:
            return np.ravel(self.layout.buckets(source, target, width, self.lengths))

        if self._buckets:
            return Shapes(batching, self._buckets, copies)
        sizes = self._sharing.array(f"buckets to {source} x {target}", make).tolist()
        return Shapes(batching, tuple(zip(sizes[::2], sizes[1::2], strict=True)), copies)

    @property
    def rules(self) -> PlanRules:
        """The rules that a fresh run is planned by."""
        batching = self.batching
        tokens = (self.training and batching.plan_tokens) or batching.max_tokens
        return PlanRules(tokens, WINDOWS_VERSION if self.augmenter else PLAIN_VERSION)

    def planner(self, slots: int, rules: PlanRules | None = None) -> Planner:
        """The planner for `slots` batches an update, unless `tokens_per_update` decides."""
        slots = 1 if self.training and self.batching.tokens_per_update else slots
        rules = rules or self.rules
        if (slots, rules) not in self._last_planner:
            self._check_budget("max_tokens", self.batching.max_tokens)
            self._check_positions()
            if rules.tokens < self.batching.max_tokens:
                self._check_budget("plan_tokens", rules.tokens)
            planner = Planner(
                self.lengths,
                self._mixture() if self.is_mixed else self._all_pairs,
                self.shapes,
                rules,
                seed=self.seed if self.training else None,
                slots=slots,
                growth=self.growth(rules),
                sharing=self._sharing.given(self.stages, self.scheduled, self.is_mixed),
            )
            self._last_planner = {(slots, rules): planner}
        return self._last_planner[slots, rules]

    def check_accumulation(self, world_size: int, given: int, spelling: str) -> None:
        """`spelling` is how the user gave it, with braces for the value."""
        needed = self.planner(world_size * given).accumulation(world_size)
        if given not in (1, needed):
            raise SeqdmError(
                f"{spelling.format(given)} conflicts with Batching(tokens_per_update="
                f"{self.batching.tokens_per_update}), which needs {needed} on "
                f"{world_size} device(s). Remove one of the two."
            )

    def _mixture(self) -> Mixture:
        def make() -> Arrays:
            return {str(at): self._kept_pairs(at) for at in range(len(self.corpora))}

        corpora = list(self._sharing.arrays("kept", make).values())
        later = {epoch: counts for epoch, counts in self.stages.items() if epoch}
        return Mixture(corpora, self.quotas, later if self.scheduled else None)

    def _all_pairs(self) -> np.ndarray:
        corpora = [self._kept_pairs(at) for at in range(len(self.corpora))]
        return corpora[0] if len(corpora) == 1 else np.concatenate(corpora)

    def _kept_pairs(self, at: int) -> np.ndarray:
        corpus, filled = self.corpora[at], 0
        pairs = np.empty(corpus.kept_count, np.uint32 if self.firsts[-1] < 1 << 32 else np.int64)
        for block in corpus.store.blocks():
            rows = np.flatnonzero(corpus.kept(block))
            pairs[filled : filled + len(rows)] = rows + (self.firsts[at] + block.start)
            filled += len(rows)
        return pairs

    @cached_property
    def _longest(self) -> np.ndarray:
        """The pairs with the longest source and target."""
        sides = self.lengths.source, self.lengths.target
        # Shared too, since argmax makes a copy of an array that is read-only.
        return self._sharing.array("longest", lambda: np.array([side.argmax() for side in sides]))

    def _check_positions(self) -> None:
        """Warn of rows that are longer than a pretrained model has positions for."""
        if (positions := self.vocabulary.positions) is None:
            return
        widths = np.maximum(self.lengths.source[self._longest], self.lengths.target[self._longest])
        if widths.max() > positions:
            problem = f"{self._place(self._longest[widths.argmax()])} takes {widths.max()} tokens"
        elif self.augmenter and self._widest_allowed > positions:
            problem = f"An augmented row may take {self._widest_allowed} tokens"
        else:
            return
        remedy = "" if self.training else " and set truncate_eval_source=True"
        warnings.warn(
            f"{problem}, and the pretrained model has {positions} positions. Lower "
            f"Filters(max_length=...), which counts for each side{remedy}.",
            stacklevel=2,
        )

    @property
    def _widest_allowed(self) -> int:
        limits = (np.array([self.filters.limit(side)]) for side in SIDES)
        longest = self.layout.extents(*limits)
        return int(np.max(self.shapes.pad(longest.source, longest.target)))

    def _place(self, pair: int) -> str:
        at = int(np.searchsorted(self.firsts, pair, "right")) - 1
        return self.corpora[at].place(pair - self.firsts[at])

    def _check_budget(self, name: str, budget: int) -> None:
        batching, lengths, longest = self.batching, self.lengths, self._longest
        widths = np.maximum(*self.shapes.pad(lengths.source[longest], lengths.target[longest]))
        pair, width = int(longest[widths.argmax()]), int(widths.max())
        needed = width * self.shapes.copies * (batching.rows_multiple_of if self.training else 1)
        if needed <= budget:
            return
        place = self._place(pair)
        if self.training:
            raise SeqdmError(
                f"Batching({name}={budget}) is too small for {place}, which "
                f"Filters(max_length={self.filters.max_length}) keeps and whose batch "
                f"needs {needed} padded tokens. Raise {name} to {needed} or lower max_length."
            )
        warnings.warn(
            f"{place} takes {needed} tokens, more than Batching({name}={budget}). "
            "Evaluation drops nothing, so each such pair goes alone in a batch over the budget.",
            stacklevel=2,
        )


@dataclass(frozen=True)
class PlainRows:
    """The stored rows, with the epoch's spans hidden where a corpus is denoised."""

    stored: StoredRows
    denoiser: Denoiser
    training: bool
    epoch: int = 0

    @property
    def firsts(self) -> np.ndarray:
        return self.stored.firsts

    def in_epoch(self, epoch: int) -> "PlainRows":
        """Evaluation hides the same spans every time, so that its losses can be compared."""
        return replace(self, epoch=epoch) if self.training else self

    def take(self, pairs: np.ndarray) -> Rows:
        return self.denoiser.apply(self.stored.take(pairs), self.epoch)
