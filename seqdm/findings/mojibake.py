"""Text that was decoded with the wrong encoding before it reached the files."""

from collections.abc import Iterator

import numpy as np

from seqdm.findings.examination import Inspector, Sample
from seqdm.findings.finding import Finding

# UTF-8's first byte and then a further one, each read as a single-byte character.
_MAYBE_MOJIBAKE = r"[Â-ôĂРС√][\x80-\xbf\x{152}-\x{2dc}\x{402}-\x{40f}\x{452}-\x{491}‐-™]|\x{fffd}"  # noqa: RUF001
# ftfy repairs only UTF-8. These are the traces of the East Asian code pages.
_EAST_ASIAN = "|".join(
    [
        "¡[®¯°±¦¤£¢]",  # the quotes and stops of EUC-KR and GBK, read as Latin-1
        r"([\xb0-\xc8][\xa1-\xfe]){2}[\xb0-\xbe][\xa1-\xfe]",  # their letters
        r"([\xb0-\xbe][\xa1-\xfe])([\xb0-\xf7][\xa1-\xfe]){2}",
        r"([\x{201a}\x{192}\x82\x83][^\s\x00-\x3f]){3}",  # Shift JIS's kana
        "鈥[檚檛檙檝渁-滿]|窶[冱冲囘]|[縺繧繝].[縺繧繝]",  # UTF-8, read as one of them
        "锟斤拷|占쏙옙",  # U+FFFD, read as one of them
    ]
)


def find(_: Inspector, sample: Sample) -> Iterator[Finding]:
    garbled = [row for row, text in sample.matching(_MAYBE_MOJIBAKE) if _is_garbled(text)]
    if len(rows := np.unique([*garbled, *(row for row, _ in sample.matching(_EAST_ASIAN))])):
        yield Finding.of_rows(
            rows,
            kind="mojibake",
            what=f"{sample.share_of(rows)} hold text that was decoded with the wrong encoding.",
            remedy="Check Corpus(encoding=...), or repair the text with ftfy.",
            serious=len(rows) > len(sample.rows) / 200,
        )


def _is_garbled(text: str) -> bool:
    import ftfy

    return "\ufffd" in text or ftfy.fix_encoding(text, fix_c1_controls=False) != text
