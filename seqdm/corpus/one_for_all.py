"""Notice an option that suits one direction, and that a declaration gives to several."""

import re
import warnings

from seqdm.corpus.languages import code_of, english_name
from seqdm.corpus.options import SIDES, Corpus, as_list
from seqdm.corpus.split_corpus import SplitCorpus
from seqdm.errors import SeqdmError


def check_fits_each(declaration: Corpus, directions: list[SplitCorpus]) -> None:
    languages_of: dict[str, set[str]] = {}
    for corpus in directions:
        for name in corpus.further_targets.values():
            languages_of.setdefault(name, set()).add(corpus.target_lang)
    for name, langs in languages_of.items():
        if len(langs) > 1:
            raise SeqdmError(
                f"The translations in {name!r} would serve {len(langs)} target languages. Put "
                "{target_lang} into the name, or list each direction by itself."
            )
    for option in ("tag", "target_tag", "prompt", "system"):
        for text in as_list(getattr(declaration, option)):
            _warn_of_language(option, text, directions)


def _warn_of_language(option: str, text: str, directions: list[SplitCorpus]) -> None:
    """A tag may name a language by its code, as `<2en>` does. In a prompt, `it` is a word."""
    words = set(re.findall(r"[^\W\d]+", re.sub(r"\{\w+\}", " ", text)))
    used = [{getattr(one, f"{side}_lang") for one in directions} - {None} for side in SIDES]
    constant = {lang for langs in used if len(langs) == 1 for lang in langs}
    for lang in sorted(set().union(*used) - constant):
        has_name = code_of(lang) and english_name(lang) in words
        if has_name or (option.endswith("tag") and lang in words):
            warnings.warn(
                f"The {option} {text!r:.200} names the language {lang}, and is given to all "
                f"{len(directions):,} directions of its {directions[0].split} corpus. Use a field, "
                "such as {target_lang} or {target_language}.",
                stacklevel=2,
            )
            return
