"""The built-in corpus: numbers below a million, in English and German words."""

import numpy as np
import pyarrow as pa

from seqdm.hashing import scramble

NAME = "builtin://number_words"
_SPLIT_ROWS = {
    "train": (0, 20_000),
    "val": (20_000, 20_500),
    "test": (20_500, 21_500),
    "predict": (21_500, 21_510),
}


def _words(text: str) -> list[str]:
    return text.split()


_EN_ONES = _words(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_EN_TENS = _words("twenty thirty forty fifty sixty seventy eighty ninety")
_DE_ONES = _words(
    "null ein zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn "
    "fünfzehn sechzehn siebzehn achtzehn neunzehn"
)
_DE_TENS = _words("zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig neunzig")


def number_words(split: str) -> pa.Table:
    """Return one split, with the columns `en` and `de`. No two splits share a number."""
    numbers = np.arange(1_000_000)
    # Numbers below 10,000 are 16 times as likely to be drawn.
    priority = scramble(numbers) // np.where(numbers < 10_000, 16, 1).astype(np.uint64)
    _, total = _SPLIT_ROWS["predict"]
    drawn = np.argsort(priority, kind="stable")[:total]
    shuffled = drawn[np.argsort(scramble(drawn, seed=1))]
    start, stop = _SPLIT_ROWS[split]
    chosen = shuffled[start:stop].tolist()
    return pa.table({"en": list(map(english, chosen)), "de": list(map(german, chosen))})


def english(number: int) -> str:
    """Return the number in English words."""
    for size, word in ((1000, "thousand"), (100, "hundred")):
        if number >= size:
            count, rest = divmod(number, size)
            return f"{english(count)} {word}" + (f" {english(rest)}" if rest else "")
    if number < 20:
        return _EN_ONES[number]
    tens, ones = divmod(number, 10)
    return _EN_TENS[tens - 2] + (f"-{_EN_ONES[ones]}" if ones else "")


def german(number: int) -> str:
    """Return the number in German, with spaces between its parts so that BLEU has words."""
    return _german_stem(number) + ("s" if number % 100 == 1 else "")


def _german_stem(number: int) -> str:
    for size, word in ((1000, "tausend"), (100, "hundert")):
        if number >= size:
            count, rest = divmod(number, size)
            return f"{_german_stem(count)} {word}" + (f" {_german_stem(rest)}" if rest else "")
    if number < 20:
        return _DE_ONES[number]
    tens, ones = divmod(number, 10)
    return (f"{_DE_ONES[ones]} und " if ones else "") + _DE_TENS[tens - 2]
