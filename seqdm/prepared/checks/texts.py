"""Checks that need a corpus's characters, and so look at a sample of a large one."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.prepared.checks.finding import Finding, share
from seqdm.tokenization.encoder import Encoder
from seqdm.tokenization.marks import NOTABLE_SHARE, share_of_marks
from seqdm.tokenization.ragged import rows_having

# UTF-8's first byte and then a further one, each read as a single-byte character.
_MAYBE_MOJIBAKE = r"[Â-ôĂРС√][\x80-\xbf\x{152}-\x{2dc}\x{402}-\x{40f}\x{452}-\x{491}‐-™]|\x{fffd}"  # noqa: RUF001
_CSV_CELL = r'^"[^"]*(""[^"]*)+"$'
_MOST_LOST = 20


@dataclass(frozen=True)
class Sample:
    rows: np.ndarray
    texts: dict[str, pa.Array]
    whole: bool

    def matching(self, pattern: str) -> Iterator[tuple[int, str]]:
        for texts in self.texts.values():
            found = np.flatnonzero(pc.match_substring_regex(texts, pattern))
            yield from zip(self.rows[found].tolist(), texts.take(found).to_pylist(), strict=True)

    def count(self, rows: np.ndarray) -> str:
        return share(len(rows), len(self.rows), "pairs" if self.whole else "sampled pairs")


def mojibake(sample: Sample) -> Iterator[Finding]:
    def is_garbled(text: str) -> bool:
        import ftfy

        return "\ufffd" in text or ftfy.fix_encoding(text, fix_c1_controls=False) != text

    rows = np.unique([row for row, text in sample.matching(_MAYBE_MOJIBAKE) if is_garbled(text)])
    if len(rows):
        what = f"{sample.count(rows)} hold text that was decoded with the wrong encoding."
        yield Finding.of_rows("mojibake", what, rows, serious=len(rows) > len(sample.rows) / 200)


def quoting(sample: Sample) -> Iterator[Finding]:
    rows = np.unique([row for row, _ in sample.matching(_CSV_CELL)])
    if len(rows):
        what = f"{sample.count(rows)} have a cell with CSV's quoting, which is read literally."
        yield Finding.of_rows("quoting", what, rows, serious=True)


def split_marks(sample: Sample, side: str) -> Iterator[Finding]:
    # Well above the share at which training would have kept them.
    if share_of_marks(sample.texts[side]) > 2 * NOTABLE_SHARE:
        what = f"the tokenizer splits the {side}'s words at every combining mark."
        yield Finding("split_marks", what, examples=sample.rows[:1].tolist())


def lost_to_unk(texts: list[str], encoder: Encoder, unk_id: int, delimiter: str | None) -> str:
    """The commonest characters that have no id, or a word vocabulary's commonest such words."""
    words = encoder.whole_words
    joined = (delimiter or " ").join(texts).split(delimiter) if words else "".join(texts)
    parts = [part for part, _ in Counter(joined).most_common()]
    encoded = encoder.encode_plainly(pa.array(parts, pa.large_string()))
    lost = [parts[at][:40] for at in rows_having(encoded, [unk_id])]
    listed = " ".join(part if part.isprintable() else ascii(part) for part in lost[:_MOST_LOST])
    more = f" and {len(lost) - _MOST_LOST:,} more" * (len(lost) > _MOST_LOST)
    return f" The {'words' if words else 'characters'} lost: {listed}{more}." if lost else ""
