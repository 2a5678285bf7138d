"""What options that are not set meant in older releases. A run keeps the defaults it began with."""

from seqdm.storage.state import Defaults
from seqdm.tokenizer.vocabulary import Vocabulary

_UP_TO_0_3 = Defaults(
    version=1,
    filters=(
        ("max_length", 256),
        ("drop_overlap", False),
        ("drop_leaks", False),
        ("drop_misaligned", False),
    ),
    stops=False,
    overlap_in_either_direction=False,
    fits_rows_to_model=False,
    mixes_directions=False,
    sample_follows_mix=False,
    masks_whole_characters=False,
    full_names=False,
    drops_same_answers=False,
)


def defaults_of_version(version: int) -> Defaults:
    """Return the defaults of a run whose fingerprint has this version of them."""
    return _UP_TO_0_3 if version == 1 else Defaults()


def knows_short_names(vocabulary: Vocabulary) -> bool:
    """Return True for a model of a release up to 0.3, which said Portuguese for `pt-BR`."""
    return bool(vocabulary.layout or vocabulary.prompting) and not vocabulary.full_names
