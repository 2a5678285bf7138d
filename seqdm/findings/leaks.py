"""Training pairs that share a sentence with val or test. It spans splits, as `overlap` does."""

from collections.abc import Iterator

import numpy as np

from seqdm.encode.corpus import KEPT, EncodedCorpus
from seqdm.findings.finding import Finding, Found, share
from seqdm.findings.shared_sentences import Matches, SharedSentences, columns_of

_SERIOUS_SHARE = 0.01  # of a val or test corpus's pairs


def find_leaks(train: list[EncodedCorpus], shared: SharedSentences) -> Found:
    if shared.is_empty:
        return []
    leaks = [(corpus, *_leaks_of(corpus, shared.of(corpus))) for corpus in train]
    trained = np.unique(np.concatenate([keys for _, _, keys in leaks]))
    seen = list(_seen_often(shared, trained))
    serious_keys = shared.keys_in(seen)
    places = _first_places(shared, [*seen, *shared.scored])
    found = []
    for corpus, matches, keys in leaks:
        if not len(rows := np.unique(matches.rows)):
            continue
        serious = np.intersect1d(keys, serious_keys)
        at = int(np.argmax(matches.keys == serious[0])) if len(serious) else matches.rows.argmin()
        other, row = places[matches.keys[at]]
        line = corpus.store.places(matches.rows[at : at + 1])[1].item()
        assert corpus.selection is not None
        is_dropped = not (corpus.selection.reasons[rows] == KEPT).any()
        finding = Finding.of_rows(
            rows,
            kind="leak",
            what=f"{share(len(rows), len(corpus))} share a sentence with val or test, as line "
            f"{line} does with {other.spec.split} {other.name} ({other.place(row)}).",
            remedy="They are dropped."
            if is_dropped
            else "Scores there are too high. Filters(drop_leaks=True) drops them from training.",
            serious=bool(len(serious)),
        )
        found.append((corpus, finding))
    return found


def _leaks_of(corpus: EncodedCorpus, matches: Matches) -> tuple[Matches, np.ndarray]:
    """The matches to report, and the keys that are trained on and that `overlap` does not cover.

    A pair that another filter drops is no leak.
    """
    selection = corpus.selection
    assert selection is not None
    reasons = selection.reasons[matches.rows]
    reported = (reasons == KEPT) | (reasons == list(selection.counts).index("leak"))
    trained = (reasons == KEPT) & ~np.isin(matches.rows, selection.overlapping)
    return Matches(matches.rows[reported], matches.keys[reported]), matches.keys[trained]


def _seen_often(shared: SharedSentences, trained: np.ndarray) -> Iterator[EncodedCorpus]:
    for corpus in shared.scored if len(trained) else ():
        if len(np.unique(shared.of(corpus).among(trained).rows)) > _SERIOUS_SHARE * len(corpus):
            yield corpus


def _first_places(
    shared: SharedSentences, corpora: list[EncodedCorpus]
) -> dict[int, tuple[EncodedCorpus, int]]:
    """For each shared sentence, the first of these corpora that has it, and its row there."""
    places: dict[int, tuple[EncodedCorpus, int]] = {}
    looked_at: set[str] = set()
    for corpus in corpora:
        texts = set(map(corpus.store.text_id, columns_of(corpus)))
        if not texts <= looked_at:
            rows, keys = (one.tolist() for one in shared.of(corpus))
            for row, key in zip(rows, keys, strict=True):
                places.setdefault(key, (corpus, row))
        looked_at |= texts
    return places
