"""Record all that decides the pairs in each update, apart from the hardware."""

from dataclasses import replace

import numpy as np

from seqdm.checkpoint import state
from seqdm.checkpoint.resuming import batching_keys
from seqdm.checkpoint.state import Fingerprint
from seqdm.encode.store import Store
from seqdm.hashing import digest_array
from seqdm.options.groups import Augmentation
from seqdm.options.validation import changed_fields
from seqdm.plan.planner import PlanRules
from seqdm.serve.split import Split


def fingerprint(split: Split, recipe: PlanRules) -> Fingerprint:
    settings, kept = split.settings, sum(corpus.kept_count for corpus in split.corpora)
    stores = [_text_and_documents(corpus.store) for corpus in split.corpora]
    record = {
        state.DATA: f"{split.fingerprint[:16]} ({kept} pairs)",
        "tokenizer": split.vocabulary.fingerprint[:16],
        state.QUOTAS: split.quotas,
        state.BUCKETS: [list(bucket) for bucket in split.shapes.buckets],
        "seed": settings.seed,
        state.PLAN_VERSION: recipe.version,
        # This seed outlives a change of the module's own.
        state.HELD_OUT: {
            "seed": split.held_out.seed,
            state.ACROSS_CORPORA: split.held_out.across_corpora,
            "share": settings.val_share,
            "corpora": stores,
        },
        **batching_keys(replace(settings.batching, max_tokens=recipe.tokens)),
    }
    if split.scheduled:
        record[state.STAGES] = [[epoch, counts] for epoch, counts in split.stages.items()]
    return record | _augmentation_keys(split, recipe)


def _text_and_documents(store: Store) -> str:
    """What decides the rows that `val_share` takes from a corpus."""
    documents = store.digest_of("documents")[:16] if "documents" in store else ""
    return store.fingerprint[:16] + documents


def _augmentation_keys(split: Split, recipe: PlanRules) -> Fingerprint:
    """The augmentation's part. A transform is identified by its effect on a sample's lengths."""
    if (growth := split.growth(recipe)) is None:
        return {}
    rates = {
        f"augmentation.{name}": rate for name, rate in _rates(split.settings.augmentation).items()
    }
    own = [corpus.spec.augment for corpus in split.corpora]
    forms = [form for sample in growth.samples for form in (sample.plain, sample.changed)]
    sizes = np.concatenate([[form.source, form.target] for form in forms], axis=1)
    return rates | {
        "augmented corpora": [one if isinstance(one, bool) else _rates(one) for one in own],
        state.AUGMENTED_SAMPLE: digest_array(sizes.astype(np.uint32))[:16],
    }


def _rates(options: Augmentation) -> dict[str, float]:
    return {name: rate for name, rate in changed_fields(options).items() if name != "transform"}
