"""A split that is ready to be served: all that the planner and the collator need of its corpora.

Pairs are numbered through all the corpora, dropped ones included. Whatever takes a pass over them
is computed on first use, and arrays with an entry for each pair are shared by a machine's ranks.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from seqdm.augment.augmenter import Augmenter
from seqdm.augment.denoiser import Denoiser
from seqdm.batch.collator import Collator, Layout, layout_of
from seqdm.batch.outputs import lossy_labels
from seqdm.batch.rows import Rows, StoredRows
from seqdm.encode.corpus import EncodedCorpus
from seqdm.errors import SeqdmError, warn
from seqdm.hashing import digest_array, digest_value
from seqdm.options.groups import Augmentation, Batching
from seqdm.options.limits import widest_of
from seqdm.options.spec import is_mixed
from seqdm.plan.mixing import Mixture, Stages, quotas_by_stage
from seqdm.plan.planner import PLAIN_VERSION, ROUNDS_VERSION, WINDOWS_VERSION, Planner, PlanRules
from seqdm.plan.rounds import RoundCounts, count_rounds
from seqdm.plan.shapes import Bucket, Lengths, Shapes
from seqdm.plan.windows import CorpusSize, Growth, Sample, SampleSpec
from seqdm.storage.shared import Arrays, SharedArrays
from seqdm.storage.state import Defaults, HoldOut


@dataclass(frozen=True)
class UnaugmentedRows:
    """The stored rows, with the epoch's spans hidden where a corpus is denoised."""

    stored: StoredRows
    denoiser: Denoiser
    training: bool
    epoch: int = 0

    @property
    def corpus_starts(self) -> np.ndarray:
        return self.stored.corpus_starts

    def in_epoch(self, epoch: int) -> "UnaugmentedRows":
        """Return that epoch's rows. Evaluation's never change, so that losses can be compared."""
        return replace(self, epoch=epoch) if self.training else self

    def take(self, pairs: np.ndarray) -> Rows:
        return self.denoiser.apply(self.stored.take(pairs), self.epoch)


class Split:
    """All training corpora together, or one evaluation corpus, since each is scored on its own."""

    def __init__(
        self,
        corpora: list[EncodedCorpus],
        *,
        batching: Batching,
        augmentation: Augmentation,
        seed: int,
        hold_out: HoldOut,
        defaults: Defaults,
        buckets: tuple[Bucket, ...] = (),
        first_corpus_id: int = 0,
    ) -> None:
        """`augmentation` is the module's. Any `buckets` are used in place of the split's own.

        `first_corpus_id` is an evaluation corpus's place in val, test or predict.
        """
        specs = [corpus.spec for corpus in corpora]
        # The option that holds this split's budget.
        self._budget_option = "max_tokens"
        if specs[0].split != "train" and batching.eval_max_tokens:
            self._budget_option = "eval_max_tokens"
            batching = replace(batching, max_tokens=batching.eval_max_tokens)
        self.corpora, self.vocabulary = corpora, corpora[0].template.vocabulary
        self.batching, self.augmentation, self.defaults = batching, augmentation, defaults
        self.limits = widest_of(corpus.template.limits for corpus in corpora)
        self.name, self.seed, self.hold_out = specs[0].split, seed, hold_out
        self.training = self.name == "train"
        self.is_mixed = self.training and is_mixed(specs, batching)
        self.scheduled = any(spec.scheduled for spec in specs)

        self.rows = UnaugmentedRows(StoredRows(corpora), Denoiser(corpora, seed), self.training)
        augments = self.training and any(spec.augmentation.is_on for spec in specs)
        self.augmenter = Augmenter(corpora, seed) if augments else None
        self.layout = layout_of(batching, *specs)
        extra_names = max((list(spec.extras.values()) for spec in specs), key=len)
        given_targets = min(corpus.frame.given for corpus in corpora)
        self.collator = Collator(
            self.layout, self.vocabulary.pad_id, extra_names, given_targets, first_corpus_id
        )

        self._corpus_starts: list[int] = self.rows.corpus_starts.tolist()
        self._fixed_buckets = buckets
        self._growth_by_version: dict[int, Growth] = {}
        self._last_planner: dict[tuple[int, PlanRules], Planner] = {}  # only one, as it is large

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that decides which rows of ids it serves."""
        return digest_value([corpus.identity for corpus in self.corpora])

    @cached_property
    def lossy_labels(self) -> list[str]:
        """An evaluation corpus's labels as text, if the tokenizer has lost something of them."""
        return lossy_labels(self.corpora[0])

    @property
    def rules(self) -> PlanRules:
        """The rules that a fresh run is planned by."""
        plan_tokens = self.batching.plan_tokens if self.training else None
        version = WINDOWS_VERSION if self.augmenter else PLAIN_VERSION
        version = ROUNDS_VERSION if self.is_mixed else version
        return PlanRules(
            plan_tokens or self.batching.max_tokens, version, rounds=self._scheduled_rounds
        )

    @cached_property
    def _scheduled_rounds(self) -> RoundCounts | None:
        sizes = [corpus.kept_count for corpus in self.corpora]
        return count_rounds(self.stages.values(), sizes) if self.scheduled else None

    def planner(self, slots: int, rules: PlanRules | None = None) -> Planner:
        """Return the planner for `slots`, the world size times the accumulation.

        Under `tokens_per_update`, all values of `slots` have the same one.
        """
        if self.training and self.batching.tokens_per_update:
            slots = 1
        rules = rules or self.rules
        if (slots, rules) not in self._last_planner:
            self._check_budget(self._budget_option, self.batching.max_tokens)
            if rules.tokens < self.batching.max_tokens:
                self._check_budget("plan_tokens", rules.tokens)
            planner = Planner(
                self.lengths,
                self._mixture() if self.is_mixed else self._all_kept_pairs,
                self.shapes,
                rules,
                seed=self.seed if self.training else None,
                slots=slots,
                growth=self.growth(rules),
                sharing=self._sharing.given(self.stages, self.scheduled, self.is_mixed),
            )
            self._last_planner = {(slots, rules): planner}
        return self._last_planner[slots, rules]

    # The lengths and the shapes.

    @cached_property
    def lengths(self) -> Lengths:
        """What each pair takes in a batch before augmentation. A dropped pair takes nothing."""
        dtype = (
            np.uint16
            if self.training and self.limits.source + self.limits.target < 1 << 16
            else np.uint32
        )
        name = f"lengths as {dtype.__name__}"
        arrays = self._sharing.arrays(name, lambda: lengths_of(self.corpora, self.layout, dtype))
        return Lengths(arrays["source"], arrays["target"], arrays.get("labels", arrays["target"]))

    def lengths_of_rows(self, rows: Rows) -> Lengths:
        """Return what each of these framed rows takes in a batch."""
        return self.layout.measure_rows(rows, self.corpora[0].frame)

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(self.batching, self._buckets(), copies=len(self.layout.targets))

    def _buckets(self) -> tuple[Bucket, ...]:
        if (width := self.batching.bucket_width) is None:
            return ()
        if self._fixed_buckets:
            return self._fixed_buckets
        # They are shared since finding them takes a float for each pair.
        flat = self._sharing.array(
            f"buckets within {self.limits}",
            lambda: np.ravel(self.layout.buckets(self.limits, width, self.lengths)),
        ).tolist()
        return tuple(zip(flat[::2], flat[1::2], strict=True))

    @cached_property
    def _sharing(self) -> SharedArrays:
        return SharedArrays([self.fingerprint, repr(self.layout)], self._corpus_starts[-1])

    # The pairs of an epoch.

    @cached_property
    def stages(self) -> Stages:
        """Each corpus's pairs in an epoch, from each epoch on at which they change."""
        kept_counts = [corpus.kept_count for corpus in self.corpora]
        if not self.is_mixed:
            return {0: kept_counts}
        specs = [corpus.spec for corpus in self.corpora]
        by_direction = self.defaults.mixes_directions
        return quotas_by_stage(specs, kept_counts, self.batching, by_direction=by_direction)

    @property
    def quotas(self) -> list[int]:
        """Each corpus's pairs in epoch 0."""
        return self.stages[0]

    def _mixture(self) -> Mixture:
        def make() -> Arrays:
            return {str(index): self._kept_pairs(index) for index in range(len(self.corpora))}

        corpora = list(self._sharing.arrays("kept", make).values())
        later_stages = {epoch: quotas for epoch, quotas in self.stages.items() if epoch}
        return Mixture(corpora, self.quotas, later_stages if self.scheduled else None)

    def _all_kept_pairs(self) -> np.ndarray:
        parts = [self._kept_pairs(index) for index in range(len(self.corpora))]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)  # which would copy even one

    def _kept_pairs(self, corpus_id: int) -> np.ndarray:
        """Return the numbers of the pairs that the filters keep of one corpus."""
        corpus, start = self.corpora[corpus_id], self._corpus_starts[corpus_id]
        dtype = np.uint32 if self._corpus_starts[-1] < 1 << 32 else np.int64
        pairs, filled = np.empty(corpus.kept_count, dtype), 0
        for block in corpus.store.blocks():
            rows = np.flatnonzero(corpus.kept(block))
            pairs[filled : filled + len(rows)] = rows + (start + block.start)
            filled += len(rows)
        return pairs

    # The effect of augmentation.

    def growth(self, rules: PlanRules) -> Growth | None:
        """Return how augmentation changes the lengths of samples, or None without augmentation."""
        if self.augmenter is None:
            return None
        if rules.version not in self._growth_by_version:
            sample_specs = rules.draw_samples(self.sizes, self.scheduled)
            samples = [self._sample(sample_spec, self.augmenter) for sample_spec in sample_specs]
            growth = Growth(samples, self.sizes, self.scheduled, self._max_allowed_width())
            self._growth_by_version[rules.version] = growth
        return self._growth_by_version[rules.version]

    @cached_property
    def sizes(self) -> list[CorpusSize]:
        """Each corpus's counts of pairs, and the mean lengths of those that are kept."""
        sizes, lengths, bounds = [], self.lengths, pairwise(self._corpus_starts)
        for corpus, quota, (start, stop) in zip(self.corpora, self.quotas, bounds, strict=True):
            source, target, labels = (
                values[start:stop].sum() / corpus.kept_count
                for values in (lengths.source, lengths.target, lengths.labels)
            )
            sizes.append(CorpusSize(corpus.kept_count, quota, source + target, labels))
        return sizes

    def _sample(self, sample_spec: SampleSpec, augmenter: Augmenter) -> Sample:
        chosen = sample_spec.indices.items()

        def make() -> np.ndarray:
            parts = [self._kept_pairs(corpus_id)[indices] for corpus_id, indices in chosen]
            return np.concatenate(parts)

        key = [[corpus_id, digest_array(indices)] for corpus_id, indices in chosen]
        pairs = self._sharing.given(key).array("sample", make).astype(np.int64)
        plain = self.lengths.take(pairs)
        rows, usable = augmenter.change(pairs, 0)
        return Sample(plain, self.lengths_of_rows(rows).where(usable, plain), sample_spec.weight)

    def _max_allowed_width(self) -> int:
        """Return the padded width of the longest pair that the filters would keep."""
        limits = self.limits
        source, target = np.array([limits.source]), np.array([limits.target])
        if limits.row:
            source = limits.row - target
        return self.shapes.widths(self.layout.lengths(source, target)).item()

    # The checks.

    def check_accumulation(self, world_size: int, accumulation: int, spelling: str) -> None:
        """Raise if the user's accumulation conflicts with `tokens_per_update`.

        `spelling` is how the user gave it, with braces for the value.
        """
        needed = self.planner(world_size * accumulation).accumulation(world_size)
        if accumulation not in (1, needed):
            raise SeqdmError(
                f"{spelling.format(accumulation)} conflicts with Batching(tokens_per_update="
                f"{self.batching.tokens_per_update}), which needs {needed} on "
                f"{world_size} device(s). Remove one of the two."
            )

    def _check_budget(self, name: str, budget: int) -> None:
        """Raise in training, and warn in evaluation, if the widest pair exceeds the budget."""
        widths = self.shapes.widths(self.lengths.take(self._longest_pairs))
        min_rows = self.batching.rows_multiple_of if self.training else 1
        needed = int(widths.max()) * self.shapes.copies * min_rows
        if needed <= budget:
            return
        corpus, row = self._locate(int(self._longest_pairs[widths.argmax()]))
        place = corpus.place(row)
        if self.training:
            raise SeqdmError(
                f"Batching({name}={budget}) is too small for {place}, which "
                f"Filters(max_length={corpus.template.limits.source}) keeps and whose batch "
                f"needs {needed} padded tokens. Raise {name} to {needed} or lower max_length."
            )
        warn(
            f"{place} takes {needed} tokens, more than Batching({name}={budget}). "
            "Evaluation drops nothing, so each such pair goes alone in a batch over the budget.",
            stacklevel=2,
        )

    @cached_property
    def _longest_pairs(self) -> np.ndarray:
        """The number of the pair with the longest source, and of that with the longest target."""
        sides = self.lengths.source, self.lengths.target
        # They are shared since `argmax` makes a copy of an array that is read-only.
        return self._sharing.array("longest", lambda: np.array([side.argmax() for side in sides]))

    def _locate(self, pair: int) -> tuple[EncodedCorpus, int]:
        """Return a pair's corpus, and its row there."""
        corpus_id = int(np.searchsorted(self._corpus_starts, pair, "right")) - 1
        return self.corpora[corpus_id], pair - self._corpus_starts[corpus_id]


def lengths_of(corpora: list[EncodedCorpus], layout: Layout, dtype: type[np.integer]) -> Arrays:
    """Return the arrays of the pairs' Lengths, without `labels` if it would equal `target`."""
    names = ["source", "target"] if layout.labels_fill_target else ["source", "target", "labels"]
    arrays = {name: np.zeros(sum(map(len, corpora)), dtype) for name in names}
    start = 0
    for corpus in corpora:
        for block in corpus.store.blocks():
            lengths, kept = layout.measure_stored(corpus, block), corpus.kept(block)
            pairs = slice(start + block.start, start + block.stop)
            for name, array in arrays.items():
                array[pairs] = np.where(kept, getattr(lengths, name), 0)
        start += len(corpus)
    return arrays
