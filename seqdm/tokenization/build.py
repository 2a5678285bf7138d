"""Assemble a Vocabulary from `tokenizers` objects."""

from dataclasses import replace

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from seqdm.errors import SeqdmError
from seqdm.tokenization.options import ROLES, Tokenization
from seqdm.tokenization.vocabulary import Vocabulary


def lookup_tokenizer(ids: dict[str, int], unk: str | None, options: Tokenization) -> Tokenizer:
    """A word or character tokenizer over fixed ids."""
    if options.kind == "char":
        # BPE without merges splits into characters far faster than a regular expression.
        tokenizer = Tokenizer(models.BPE(ids, [], unk_token=unk or "<unk>"))
        tokenizer.decoder = decoders.Fuse()
        return tokenizer
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token=unk or "<unk>"))
    tokenizer.pre_tokenizer = (
        pre_tokenizers.Split(options.delimiter, "removed")
        if options.delimiter
        else pre_tokenizers.WhitespaceSplit()
    )
    return tokenizer


def add_framing(tokenizer: Tokenizer, specials: list[str], roles: dict[str, str]) -> None:
    """Make the saved tokenizer.json frame text as `<bos> ... <eos>` for other programs too."""
    tokenizer.add_special_tokens(specials)
    frame: dict[str, str] = {role: roles[role] for role in ("bos", "eos") if role in roles}
    ids = role_ids(tokenizer, frame)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="bos $A eos" if "bos" in frame else "$A eos",
        special_tokens=[
            {"id": role, "ids": [ids[role]], "tokens": [token]} for role, token in frame.items()
        ],
    )


def role_ids(tokenizer: Tokenizer, roles: dict[str, str]) -> dict[str, int]:
    ids = {role: tokenizer.token_to_id(token) for role, token in roles.items()}
    for role, token in roles.items():
        if ids[role] is None:
            raise SeqdmError(
                f"The vocabulary has no token {token!r} to serve as {role}. Name one that it has "
                "in Tokenization(special_roles=...)."
            )
    if "eos" not in ids:
        raise SeqdmError(
            "Cannot tell which token ends a sequence. Name it, as in "
            "Tokenization(special_roles={'eos': '</s>'})."
        )
    return ids


def template(tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """The ids that the tokenizer itself puts before and after a text."""
    probe = Tokenizer(models.WordLevel({"a": 2**31}, unk_token="a"))
    if tokenizer.post_processor is not None:
        probe.post_processor = tokenizer.post_processor
    ids = probe.encode("a").ids
    return ids[: ids.index(2**31)], ids[ids.index(2**31) + 1 :]


def assemble(
    tokenizers: dict[str, Tokenizer],
    roles: dict[str, str],
    options: Tokenization,
    decoder_start: int | None = None,
) -> Vocabulary:
    first, *others = tokenizers.values()
    ids = role_ids(first, roles)
    if any(role_ids(other, roles) != ids for other in others):
        raise SeqdmError(
            f"The two vocabularies give different ids to their {', '.join(ROLES)} tokens. "
            "List the special tokens in the same order in both."
        )
    head, tail = template(first)
    if decoder_start is not None:
        target_head = [decoder_start, *head]
    else:
        target_head = head or [ids.get("bos", ids["eos"])]
    return Vocabulary(
        tokenizers={key: tokenizer.to_str() for key, tokenizer in tokenizers.items()},
        sizes={key: max(item.get_vocab().values()) + 1 for key, item in tokenizers.items()},
        bos_id=ids.get("bos"),
        eos_id=ids["eos"],
        pad_id=ids.get("pad", ids["eos"]),
        unk_id=ids.get("unk"),
        source_head=head,
        target_head=target_head,
        tail=tail if ids["eos"] in tail else [*tail, ids["eos"]],
        delimiter=options.delimiter,
    )


def with_options(vocabulary: Vocabulary, options: Tokenization) -> Vocabulary:
    """Apply the settings that need no training. Those left at their defaults change nothing."""
    multiple, suffix = options.pad_vocab_to_multiple_of, options.source_suffix
    return replace(
        vocabulary,
        sizes={key: size + -size % multiple for key, size in vocabulary.sizes.items()},
        source_head=vocabulary.source_head if options.add_bos else [],
        source_prefix=options.source_prefix or vocabulary.source_prefix,
        source_suffix=vocabulary.source_suffix if suffix is None else suffix,
        language_codes=options.language_codes or vocabulary.language_codes,
        code_position=vocabulary.code_position or ("first" if options.language_codes else None),
    )
