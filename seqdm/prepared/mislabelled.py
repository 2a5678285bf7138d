"""Notice a declaration that gives one text to several languages."""

import warnings

from seqdm.corpus.opening import origins_of
from seqdm.corpus.raw import RawCorpus
from seqdm.encode.corpus import EncodedCorpus


def check_languages_differ(corpora: list[EncodedCorpus], texts: list[RawCorpus]) -> None:
    """That happens where a file or a column is named without a field for its language."""
    lang_of: dict[tuple[str, str], str] = {}
    for corpus, text in zip(corpora, texts, strict=True):
        for side, lang in corpus.spec.langs.items() if corpus.spec.declared else ():
            name = origins_of(text)[side].text.names[0]
            other = lang_of.setdefault((name, corpus.store.text_id(side)), lang)
            if other != lang:
                warnings.warn(
                    f"The {corpus.spec.split} split has the same text of {name} as {other} and "
                    f"as {lang}. Give each language its own file or column, with a field such as "
                    "{lang} or {source_lang} in its name.",
                    stacklevel=2,
                )
                return
