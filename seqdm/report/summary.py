"""The few lines logged when training starts."""

import warnings

from seqdm.errors import log
from seqdm.serving.loader import Loader
from seqdm.serving.split import PlannedSplit

_TOLERANCE = 0.05


def announce(loader: Loader) -> None:
    planner, devices = loader.planner, loader.place.world_size
    for line in summarize(loader.split):
        log.info("%s", line)
    mean, wanted = (
        planner.labels / planner.updates,
        loader.split.settings.batching.tokens_per_update,
    )
    log.info(
        "%s target tokens an update = %s x %s (%s updates an epoch, mean %s tokens)",
        f"{wanted or mean:,.0f}",
        f"{devices} device{'s' * (devices > 1)}",
        f"{loader.accumulation} batch{'es' * (loader.accumulation > 1)}",
        f"{planner.updates:,}",
        f"{mean:,.0f}",
    )
    if wanted and abs(mean / wanted - 1) > _TOLERANCE:
        warnings.warn(
            f"An epoch's {planner.labels:,.0f} target tokens make whole updates of {mean:,.0f} "
            f"and not of Batching(tokens_per_update={wanted}). Choose a size that divides it.",
            stacklevel=2,
        )


def summarize(train: PlannedSplit) -> list[str]:
    lines = []
    for corpus, quota in zip(train.corpora, train.quotas, strict=True):
        selection, store = corpus.selection, corpus.store
        assert selection is not None
        drops = {reason: count for reason, count in selection.counts.items() if count}
        kept = drops.pop("kept")
        notes = {
            "dropped: "
            + ", ".join(f"{count:,} {reason}" for reason, count in drops.items()): drops,
            f"{corpus.truncated:,} truncated": corpus.truncated,
            f"{len(selection.overlapping):,} also in val or test": len(selection.overlapping),
            f"{quota:,} drawn each epoch": quota != kept,
            f"{store.entry.manifest['skipped_rows']:,} blank or title rows passed over": (
                store.entry.manifest["skipped_rows"]
            ),
        }
        counts = f"train {corpus.name}: {kept:,} of {len(store):,} pairs kept"
        lines.append("; ".join([counts, *(text for text, shown in notes.items() if shown)]))
    return lines
