"""The augmentation's settings."""

from dataclasses import dataclass

from seqdm.errors import SeqdmError
from seqdm.functions import Function
from seqdm.validation import changed_fields, check_fields


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """How training pairs change from epoch to epoch. Each rate is from 0 to 1.

    Args:
        subword_dropout: The chance that a subword is split in two, and then each of its parts.
        upper_case: The share of pairs that are put into capitals, on both sides.
        lower_case: The share that are put into small letters.
        title_case: The share whose words each begin with a capital.
        drop_end_punctuation: The share that lose their final punctuation, if both sides have it.
        typos: The share whose source gets one typo.
        transform: A function `(source, target, rng) -> (source, target)`, or its import path. It
            comes first, and `rng` is a `random.Random` of that pair and epoch.
    """

    subword_dropout: float = 0.0
    upper_case: float = 0.0
    lower_case: float = 0.0
    title_case: float = 0.0
    drop_end_punctuation: float = 0.0
    typos: float = 0.0
    transform: Function = None

    def __post_init__(self) -> None:
        check_fields(self, unchecked=["transform"] if callable(self.transform) else [])
        for name, rate in vars(self).items():
            if name != "transform" and not 0 <= rate <= 1:
                raise SeqdmError(f"Augmentation({name}={rate}) must be from 0 to 1.")
        if sum(self.casing) > 1 + 1e-9:
            raise SeqdmError(
                "A pair gets one casing, so their three rates must add up to at most 1."
            )

    @property
    def is_on(self) -> bool:
        return bool(changed_fields(self))

    @property
    def casing(self) -> list[float]:
        return [float(self.upper_case), float(self.lower_case), float(self.title_case)]

    @property
    def changes_text(self) -> bool:
        """Whether anything starts from the raw text, which the cache must then keep."""
        noise = any([*self.casing, self.drop_end_punctuation, self.typos])
        return noise or self.transform is not None
