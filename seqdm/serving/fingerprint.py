"""Record all that decides the pairs in each update, apart from the hardware."""

from dataclasses import replace

import numpy as np

from seqdm.checkpoint import state
from seqdm.checkpoint.resuming import batching_keys
from seqdm.checkpoint.state import Fingerprint
from seqdm.hashing import digest_array
from seqdm.planning.recipe import Recipe
from seqdm.serving.split import PlannedSplit
from seqdm.validation import changed_fields


def fingerprint(split: PlannedSplit, recipe: Recipe) -> Fingerprint:
    settings, kept = split.settings, sum(corpus.kept_count for corpus in split.corpora)
    stores = [corpus.store.fingerprint[:16] for corpus in split.corpora]
    record = {
        state.DATA: f"{split.fingerprint[:16]} ({kept} pairs)",
        "tokenizer": split.vocabulary.fingerprint[:16],
        state.QUOTAS: split.quotas,
        state.BUCKETS: [list(bucket) for bucket in split.shapes.buckets],
        "seed": settings.seed,
        state.PLAN_VERSION: recipe.version,
        # This seed outlives a change of the module's own.
        state.HELD_OUT: {
            "seed": split.held_out_seed,
            "share": settings.val_share,
            "corpora": stores,
        },
        **batching_keys(replace(settings.batching, max_tokens=recipe.tokens)),
    }
    if split.scheduled:
        record[state.STAGES] = [[epoch, counts] for epoch, counts in split.stages.items()]
    return record | _augmentation_keys(split, recipe)


def _augmentation_keys(split: PlannedSplit, recipe: Recipe) -> Fingerprint:
    """A transform is known by what it does to the lengths of a sample."""
    if (growth := split.growth(recipe)) is None:
        return {}
    options = changed_fields(split.settings.augmentation).items()
    rates = {f"augmentation.{name}": rate for name, rate in options if name != "transform"}
    forms = [form for sample in growth.samples for form in (sample.plain, sample.changed)]
    sizes = np.concatenate([[form.source, form.target] for form in forms], axis=1)
    return rates | {
        "augmented corpora": [corpus.options.augment for corpus in split.corpora],
        state.AUGMENTED_SAMPLE: digest_array(sizes.astype(np.uint32))[:16],
    }
