"""Notice input that lacks the tag or the prompt that every training source had."""

import warnings

from seqdm.corpus.options import SplitCorpus
from seqdm.tokenization.vocabulary import Vocabulary

_CUES = ("tag", "prompt")


def cues_of(train: list[SplitCorpus]) -> dict[str, list[str]]:
    given = {name: [getattr(corpus, name) for corpus in train] for name in _CUES}
    return {name: sorted(set(values)) for name, values in given.items() if all(values)}


def check_cues(vocabulary: Vocabulary, corpus: SplitCorpus) -> None:
    for name, values in vocabulary.cues.items():
        if not getattr(corpus, name):
            warnings.warn(
                f"Every training source had a {name}, but the {corpus.split} corpus {corpus.name} "
                f"has none. Give it one, as in Corpus({name}={values[0]!r}).",
                stacklevel=2,
            )
