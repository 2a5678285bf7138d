"""transformers' own tokenizer classes: from the hub, or over small SentencePiece models."""

import json
from pathlib import Path

from tests.extras import transformers
from tests.support import train_pieces

HUB = {"t5": "google-t5/t5-small", "bart": "facebook/bart-large-cnn"}
CODES = {
    "m2m100": {"de": "de", "en": "en"},
    "nllb": {"de": "deu_Latn", "en": "eng_Latn"},
    "mbart25": {"de": "de_DE", "en": "en_XX"},
    "mbart50": {"de": "de_DE", "en": "en_XX"},
}
LLAMA_CHAT = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content | trim }} "
    "[/INST]{% else %} {{ m.content | trim }} {{ eos_token }}{% endif %}{% endfor %}"
)
FAMILIES = [*HUB, "marian", *CODES, "byt5", "llama"]


def write_vocab(path, specials, *models, last=()):
    pieces = [model.id_to_piece(at) for model in models for at in range(len(model) - 1, 2, -1)]
    tokens = dict.fromkeys([*specials, *pieces, *last])
    Path(path).write_text(json.dumps({token: at for at, token in enumerate(tokens)}))
    return str(path)


def build(family, work, sources, targets):
    """The tokenizer, and the config of a model that goes with it."""
    if family in HUB:
        name = HUB[family]
        load = transformers.AutoTokenizer, transformers.AutoConfig
        return tuple(kind.from_pretrained(name) for kind in load)
    if family == "byt5":
        return transformers.ByT5Tokenizer(), transformers.T5Config(decoder_start_token_id=0)
    if family == "marian":
        paths = [str(work / name) for name in ("source.spm", "target.spm")]
        models = list(map(train_pieces, paths, (sources, targets)))
        vocab = write_vocab(
            work / "vocab.json", ["</s>", "<unk>", ">>eng<<"], *models, last=["<pad>"]
        )
        tokenizer = transformers.MarianTokenizer(*paths, vocab)
        ids = dict.fromkeys(("pad_token_id", "decoder_start_token_id"), tokenizer.pad_token_id)
        return tokenizer, transformers.MarianConfig(**ids)
    path = work / ("tokenizer.model" if family == "llama" else "sentencepiece.bpe.model")
    kind = "unigram" if family.startswith("mbart") else "bpe"
    model = train_pieces(path, sources + targets, model_type=kind, byte_fallback=family == "llama")
    if family == "llama":
        tokenizer = transformers.LlamaTokenizer.from_pretrained(work, add_bos_token=True)
        tokenizer.chat_template = LLAMA_CHAT
        return tokenizer, transformers.LlamaConfig()
    langs = dict(zip(("src_lang", "tgt_lang"), CODES[family].values(), strict=True))
    if family == "m2m100":
        vocab = write_vocab(work / "vocab.json", ["<s>", "<pad>", "</s>", "<unk>"], model)
        bare = transformers.M2M100Tokenizer(vocab, str(path), **langs)
        bare.save_pretrained(work / "bare")
        listed = {"additional_special_tokens": list(bare.lang_token_to_id)}  # as published
        tokenizer = transformers.M2M100Tokenizer(vocab, str(path), **langs, **listed)
        return tokenizer, transformers.M2M100Config()
    name = {"nllb": "Nllb", "mbart25": "MBart", "mbart50": "MBart50"}[family]
    codes = {"extra_special_tokens": list(CODES[family].values())} if family == "nllb" else {}
    tokenizer = getattr(transformers, f"{name}Tokenizer").from_pretrained(work, **langs, **codes)
    return (
        tokenizer,
        transformers.M2M100Config() if family == "nllb" else transformers.MBartConfig(),
    )
