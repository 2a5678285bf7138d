"""Record all that decides the pairs in each update, apart from the hardware."""

from itertools import chain

import numpy as np

from seqdm.encode.store import Store
from seqdm.hashing import digest_array, digest_value
from seqdm.options.groups import Augmentation
from seqdm.plan.planner import PlanRules
from seqdm.serve.split import Split
from seqdm.storage import state
from seqdm.storage.state import Fingerprint


def fingerprint(split: Split, rules: PlanRules) -> Fingerprint:
    """Return the fingerprint of a run over this split that is planned by these rules."""
    kept = sum(corpus.kept_count for corpus in split.corpora)
    record = {
        state.DATA: f"{split.fingerprint[:16]} ({kept} pairs)",
        state.TOKENIZER: split.vocabulary.fingerprint[:16],
        state.QUOTAS: split.quotas,
        state.BUCKETS: [list(bucket) for bucket in split.shapes.buckets],
        state.SEED: split.seed,
        state.PLAN_VERSION: rules.version,
        state.DEFAULTS: split.defaults.version,
        state.HELD_OUT: {
            "seed": split.hold_out.seed,
            state.ACROSS_CORPORA: split.hold_out.across_corpora,
            state.BY_SENTENCE: split.hold_out.by_sentence,
            "share": split.hold_out.share,
            "corpora": [_hold_out_input(corpus.store) for corpus in split.corpora],
        },
        **{f"batching.{name}": getattr(split.batching, name) for name in state.BATCHING_OPTIONS},
        "batching.max_tokens": rules.tokens,
        "batching.layout": split.batching.layout_in_use,
    }
    if split.scheduled:
        record[state.STAGES] = [[epoch, counts] for epoch, counts in split.stages.items()]
    if rules.rounds:
        record[state.ROUNDS] = list(rules.rounds)
    stores = (corpus.store.part("target").store for corpus in split.corpora if corpus.spec.extras)
    if extras := [store.digest_of("extras") for store in stores]:
        record[state.EXTRAS] = digest_value(extras)[:16]
    return record | _augmentation_keys(split, rules)


def with_changed_quotas(
    first: Fingerprint, second: Fingerprint, names: list[str]
) -> tuple[Fingerprint, Fingerprint]:
    """Return both with a key for each corpus that has another share, in place of all quotas."""
    runs = first, second
    if any(len(run.get(state.QUOTAS, ())) != len(names) for run in runs):
        return runs
    stages = [dict(run.get(state.STAGES) or [[0, run[state.QUOTAS]]]) for run in runs]
    for epoch in sorted(stages[0] | stages[1]):
        before, after = (
            np.array(quotas[max(start for start in quotas if start <= epoch)]) for quotas in stages
        )
        if (before == after).all():
            continue
        # The corpora that were left alone have all changed by the same factor.
        growth = np.log((after + 1) / (before + 1))
        deviation = np.where(before == after, 0, abs(growth - np.median(growth)))
        when = f"from epoch {epoch} on, in the {state.STAGES}," if epoch else "in an epoch"
        first, second = (run | {state.QUOTAS: None, state.STAGES: None} for run in runs)
        for index in np.flatnonzero((deviation >= deviation.max() / 2) & (before != after))[:5]:
            key = f"the number of {names[index]}'s pairs {when}"
            first[key], second[key] = before.item(index), after.item(index)
        return first, second
    return runs


def _hold_out_input(store: Store) -> str:
    """Return a digest of what decides the rows that `val_share` takes from a corpus."""
    documents = store.digest_of("documents")[:16] if "documents" in store else ""
    return store.fingerprint[:16] + documents


def _augmentation_keys(split: Split, rules: PlanRules) -> Fingerprint:
    """Return the augmentation's part. A transform is known by its effect on a sample's lengths."""
    if (growth := split.growth(rules)) is None:
        return {}
    rates = {f"augmentation.{name}": rate for name, rate in _rates(split.augmentation).items()}
    choices = [corpus.spec.augment for corpus in split.corpora]
    measured = chain.from_iterable((sample.plain, sample.augmented) for sample in growth.samples)
    sizes = np.concatenate([[lengths.source, lengths.target] for lengths in measured], axis=1)
    return rates | {
        state.AUGMENTED_CORPORA: [
            choice if isinstance(choice, bool) else _rates(choice) for choice in choices
        ],
        state.AUGMENTED_SAMPLE: digest_array(sizes.astype(np.uint32))[:16],
    }


def _rates(augmentation: Augmentation) -> dict[str, float]:
    """Return the rates that are not 0, by name."""
    rates = {name: getattr(augmentation, name) for name in state.AUGMENTATION_RATES}
    return {name: rate for name, rate in rates.items() if rate}
