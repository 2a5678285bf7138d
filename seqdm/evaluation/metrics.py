"""Score texts against references."""

from collections.abc import Sequence

from sacrebleu.metrics import BLEU, CHRF

from seqdm.validation import check_names


class Metrics:
    def __init__(self, names: Sequence[str], bleu_tokenizer: str) -> None:
        check_names("metrics", names, ("bleu", "chrf", "exact_match"))
        check_names("bleu_tokenizer", [bleu_tokenizer], BLEU.TOKENIZERS)
        self._names, self._bleu_tokenizer = list(names), bleu_tokenizer

    def score(self, texts: list[str], references: list[str]) -> dict[str, float]:
        return {name: self._score(name, texts, references) for name in self._names}

    def _score(self, name: str, texts: list[str], references: list[str]) -> float:
        if name == "exact_match":
            return 100 * sum(map(str.__eq__, texts, references)) / len(texts)
        scorer = CHRF() if name == "chrf" else BLEU(tokenize=self._bleu_tokenizer, force=True)
        return scorer.corpus_score(texts, [references]).score
