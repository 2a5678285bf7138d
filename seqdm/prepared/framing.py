"""Which special ids surround a corpus's tokens in a batch."""

import warnings
from dataclasses import dataclass

from seqdm.corpus.options import SplitCorpus
from seqdm.errors import SeqdmError
from seqdm.planning.options import Batching
from seqdm.prepared.rendering import Prompting
from seqdm.tokenization.vocabulary import Vocabulary


@dataclass(frozen=True)
class Frame:
    """Each side is head + tokens + tail.

    An encoder-decoder target gives the decoder's input without its last id and the labels without
    its first. A decoder-only row is the source and then the target.
    """

    heads: dict[str, list[int]]
    tails: dict[str, list[int]]
    labelled: bool  # False in predict, where a target is only the decoder's start
    shifted: bool  # whether the target is one column shorter than its ids, as input or as labels
    prefix_tokens: int = 0  # how many of a source's stored tokens are the prefix's or prompt's
    prompted: bool = False

    def extra(self, side: str) -> int:
        """The columns that special ids take."""
        return len(self.heads[side]) + len(self.tails[side]) - (side == "target" and self.shifted)


def make_frame(vocabulary: Vocabulary, corpus: SplitCorpus, batching: Batching) -> Frame:
    decoder_only, labelled = batching.layout == "decoder_only", corpus.split != "predict"
    heads = {"source": vocabulary.source_head, "target": vocabulary.target_head}
    tails = {"source": vocabulary.tail, "target": vocabulary.tail}
    prompted = bool(corpus.prompt or vocabulary.chat_template)
    _check_layout(vocabulary, corpus, decoder_only)
    if vocabulary.code_position is not None:
        eos = vocabulary.eos_id
        source, target = (
            _code(vocabulary, str(lang)) for lang in (corpus.source_lang, corpus.target_lang)
        )
        if vocabulary.code_position == "first":
            heads = {"source": [source], "target": [eos, target]}
            tails = {"source": [eos], "target": [eos]}
        else:
            heads = {"source": [], "target": [target]}
            tails = {"source": [eos, source], "target": [eos, target]}
    overhead = Prompting(vocabulary, corpus, decoder_only, {}).overhead() if prompted else []
    if vocabulary.chat_template or (overhead and overhead[:1] == heads["source"]):
        heads["source"] = []  # the text has its own bos
    if tag := corpus.tag:
        purpose = f"the tag of {corpus.name}"
        heads["source"] = [*heads["source"], vocabulary.token_id(tag, "source", purpose)]
    if prompted:
        tails["source"] = [] if decoder_only else tails["source"]
        tails["target"] = [] if vocabulary.chat_template else tails["target"]
    elif vocabulary.source_suffix is not None:
        text = corpus.fill_languages(vocabulary.source_suffix)
        encoder = vocabulary.encoder("source")
        suffix = encoder.encode_list([encoder.with_control_tokens(text)])[0]
        tails["source"] = suffix if decoder_only else suffix + tails["source"]
    if corpus.source_lang is None:
        heads, tails["source"] = {"source": [], "target": heads["source"]}, []
    elif decoder_only:
        heads["target"] = []
    if not labelled:
        tails["target"] = []
    prefix = corpus.fill_languages(vocabulary.source_prefix).rstrip()
    if prefix and not prompted:
        overhead = vocabulary.encode([prefix], "source")[0]
    return Frame(heads, tails, labelled, labelled and not decoder_only, len(overhead), prompted)


def _check_layout(vocabulary: Vocabulary, corpus: SplitCorpus, decoder_only: bool) -> None:
    if decoder_only and (vocabulary.code_position or "joint" not in vocabulary.tokenizers):
        raise SeqdmError(
            "Language codes, and a tokenizer a side, need Batching(layout='encoder_decoder')."
        )
    if vocabulary.chat_template and (corpus.tag or not (decoder_only and corpus.source_lang)):
        raise SeqdmError(
            "A chat template needs Batching(layout='decoder_only'), a source_lang and no tag."
        )
    if decoder_only and not vocabulary.chat_template and str(corpus.prompt).endswith("{source}"):
        warnings.warn(
            "The prompt ends with {source}, so the target follows it with nothing between them. "
            "End it with a cue such as '\\n{target_language}: '.",
            stacklevel=2,
        )


def _code(vocabulary: Vocabulary, lang: str) -> int:
    token, specials = (
        vocabulary.language_codes.get(lang, lang),
        vocabulary.encoder("source").specials,
    )
    found = specials.get(token, specials.get(f"__{token}__"))  # M2M100's spelling
    if found is None:
        raise SeqdmError(
            f"The tokenizer has no language code {token!r} for {lang!r}. Name it, as in "
            "Tokenization(language_codes={'de': 'deu_Latn'})."
        )
    return found
