"""The few lines logged when training starts."""

from seqdm.splits import Split


def summarize(train: Split) -> list[str]:
    lines = []
    for member, quota in zip(train.members, train.quotas, strict=True):
        selection, store = member.selection, member.part.store
        assert selection is not None
        drops = {reason: count for reason, count in selection.counts.items() if count}
        kept = drops.pop("kept")
        notes = {
            "dropped: "
            + ", ".join(f"{count:,} {reason}" for reason, count in drops.items()): drops,
            f"{selection.truncated:,} truncated": selection.truncated,
            f"{selection.overlap:,} also in val or test": selection.overlap,
            f"{quota:,} drawn each epoch": quota != kept,
            f"{store.entry.manifest['skipped_rows']:,} blank or title rows passed over": (
                store.entry.manifest["skipped_rows"]
            ),
        }
        counts = f"train {member.request.name}: {kept:,} of {len(store):,} pairs kept"
        lines.append("; ".join([counts, *(text for text, shown in notes.items() if shown)]))
    return lines
