"""The classes of characters that several stages need, each defined once."""

# Scripts that put no spaces between words. Each value goes inside a character class's brackets,
# for Arrow's regular expressions or for those of `regex`.
HAN = r"\p{Han}"
KANA = r"\p{Hiragana}\p{Katakana}"
SYLLABIC = HAN + KANA  # one character is about a syllable
UNSPACED_ALPHABETS = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
