"""Pick out the texts in which a search for marks or for other scripts can find anything."""

import pyarrow as pa
import pyarrow.compute as pc


def beyond_latin(texts: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The texts with a character from U+0300 on, where the combining marks begin.

    Arrow takes milliseconds to compile a pattern with Unicode's classes, again for each chunk,
    unless there is no text to search.
    """
    return texts.filter(pc.match_substring_regex(texts, r"[^\x00-\x{2FF}]"))
