"""A DataModule's arguments, checked against each other."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from seqdm.errors import SeqdmError
from seqdm.options.corpus import Corpus, Langs, as_corpora, check_languages
from seqdm.options.expansion import UNKNOWN, check_defaults, list_corpora, with_defaults
from seqdm.options.groups import Augmentation, Batching, Filters, Tokenization
from seqdm.options.prompts import CONTEXT
from seqdm.options.spec import CorpusSpec, is_mixed
from seqdm.options.validation import as_group, changed_fields, check_fields, import_path

SPLITS = ("train", "val", "test", "predict")
GROUPS: dict[str, Any] = {
    "tokenization": Tokenization,
    "filters": Filters,
    "batching": Batching,
    "augmentation": Augmentation,
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that decides the batches. TranslationDataModule documents the fields."""

    source_lang: Langs = None
    target_lang: Langs = None
    train: Any = None
    val: Any = None
    test: Any = None
    predict: Any = None
    corpus_defaults: dict[str, Any] | None = None
    val_share: float | None = None
    val_every_n_updates: int | None = None
    tokenization: Tokenization = field(default_factory=Tokenization)
    filters: Filters = field(default_factory=Filters)
    batching: Batching = field(default_factory=Batching)
    augmentation: Augmentation = field(default_factory=Augmentation)
    seed: int = 0
    cache_dir: str | None = None

    def __post_init__(self) -> None:
        for name, kind in GROUPS.items():
            object.__setattr__(self, name, as_group(kind, getattr(self, name)))
        for split in SPLITS:
            object.__setattr__(self, split, as_corpora(getattr(self, split)))
        check_fields(self, positive=["val_every_n_updates"], owner="TranslationDataModule")
        check_languages(self, "TranslationDataModule")
        if self.seed < 0:
            raise SeqdmError(f"seed={self.seed} must be 0 or more.")
        if self.val_share is not None and not 0 < self.val_share < 1:
            raise SeqdmError(f"val_share={self.val_share} must be between 0 and 1, such as 0.01.")
        if self.val_share is not None and self.val:
            raise SeqdmError("val_share holds out part of train. Give it or `val`, not both.")
        check_defaults(self.corpus_defaults or {})
        corpora = [corpus for split in SPLITS for corpus in self.corpora(split)]
        self._check_evaluation([corpus for corpus in corpora if corpus.split != "train"])
        self._check_layout(corpora)
        self._check_prompts(corpora)
        self._check_mixing()
        self._check_preferences(corpora)

    @property
    def vocabulary_needs_text(self) -> bool:
        """Whether the training text is read for the vocabulary: to train it, or for its factors."""
        return self.tokenization.is_trained or any(spec.factors for spec in self.corpora("train"))

    def has(self, split: str) -> bool:
        return bool(self.train if self.holds_out(split) else getattr(self, split))

    def holds_out(self, split: str) -> bool:
        """Whether the split is a share of train."""
        return split == "val" and self.val_share is not None

    def corpora(self, split: str) -> list[CorpusSpec]:
        """The split's corpora, each with the defaults, its languages and its name."""
        return self._corpora[split]

    @cached_property
    def _corpora(self) -> dict[str, list[CorpusSpec]]:
        return {split: self._placed(split) for split in SPLITS}

    def _placed(self, split: str) -> list[CorpusSpec]:
        defaults = self.corpus_defaults or {}
        declared = [with_defaults(corpus, defaults, split) for corpus in getattr(self, split)]
        specs = list_corpora(split, declared, self.source_lang, self.target_lang)
        return list(map(self._with_augmentation, specs)) if split == "train" else specs

    def _with_augmentation(self, spec: CorpusSpec) -> CorpusSpec:
        if isinstance(spec.augment, Augmentation):
            return replace(spec, augmentation=spec.augment)
        if spec.augment and self.augmentation.is_on:
            return replace(spec, augmentation=self.augmentation)
        return spec

    def arguments(self) -> dict[str, Any]:
        """The settings as plain values. What is held in memory has no such form and is left out."""
        values = {
            one.name: getattr(self, one.name) for one in fields(self) if one.name not in SPLITS
        }
        if not self.corpus_defaults:
            del values["corpus_defaults"]
        if self.tokenization.is_object:
            del values["tokenization"]  # a checkpoint's vocabulary holds all that it decided
        for split in SPLITS:
            corpora: list[Corpus] = getattr(self, split)
            if corpora and all(isinstance(corpus.data, str | None) for corpus in corpora):
                values[split] = [
                    corpus.own_values(self.corpus_defaults or {}) for corpus in corpora
                ]
        return _as_plain(values)

    def _check_evaluation(self, corpora: list[CorpusSpec]) -> None:
        for corpus in corpora:
            if corpus.bad_rows == "drop" or corpus.weight is not None:
                raise SeqdmError(
                    f"The {corpus.split} split serves every pair once. Remove `weight` and "
                    f"`bad_rows` from its corpus {corpus.name}."
                )
            if isinstance(corpus.augment, Augmentation):
                raise SeqdmError(
                    f"Only training is augmented. Remove `augment` from the {corpus.split} corpus "
                    f"{corpus.name}."
                )

    def _check_layout(self, corpora: list[CorpusSpec]) -> None:
        options = self.tokenization
        for corpus in corpora:
            if self.batching.has_encoder:
                _check_for_encoder(corpus)
            else:
                _check_for_decoder_only(corpus, options)
            if corpus.denoise_share and not corpus.denoise:
                raise SeqdmError(f"Give {corpus.name} a `denoise` too, or no `denoise_share`.")
        one_sided = [corpus for corpus in corpora if not (corpus.source_lang or corpus.lang)]
        if one_sided and any(corpus.source_lang for corpus in corpora):
            raise SeqdmError(
                f"Give source_lang to the {one_sided[0].split} corpus {one_sided[0].name} too. If "
                "it is monolingual text, give it `lang` in place of target_lang."
            )
        if one_sided and (options.source_prefix or options.source_suffix or self.filters.max_ratio):
            raise SeqdmError(
                "One-sided text has no source: remove source_prefix, source_suffix, max_ratio."
            )

    def _check_prompts(self, corpora: list[CorpusSpec]) -> None:
        options = self.tokenization
        for corpus in corpora:
            for side in ("source", "target") if corpus.messages else ():
                if getattr(corpus, f"{side}_lang") == UNKNOWN and f"{{{side}_lang" in (
                    corpus.system or ""
                ):
                    raise SeqdmError(
                        f"The system message names the {side} language, and the conversations of "
                        f"{corpus.name} have none. Give them {side}_lang, or system=None."
                    )
            if corpus.references and corpus.split not in ("val", "test"):
                raise SeqdmError(
                    f"Only val and test are scored. Remove {corpus.split}'s references."
                )
            if corpus.prompt and (options.source_prefix or options.source_suffix is not None):
                raise SeqdmError(
                    "Give Corpus(prompt=...) or source_prefix and source_suffix, not both."
                )
            if corpus.prompt and (corpus.factors or corpus.source_lang is None):
                raise SeqdmError("Corpus(prompt=...) needs a source_lang, and takes no factors.")
            if corpus.context is not None and CONTEXT.key not in corpus.prompt_columns:
                raise SeqdmError(
                    f"The {corpus.split} corpus {corpus.name} has context={corpus.context}, so its "
                    "prompt must say where that goes, as in prompt='{context}\\n{source}'. Of "
                    "several prompts, evaluation has only the first."
                )

    def _check_preferences(self, corpora: list[CorpusSpec]) -> None:
        for corpus in corpora:
            if corpus.rejected and (corpus.split == "predict" or corpus.factors):
                raise SeqdmError(
                    f"Remove `rejected` from the {corpus.split} corpus {corpus.name}: it needs a "
                    "target to be worse than, and takes no factors."
                )
        if len({bool(corpus.rejected) for corpus in self.corpora("train")}) > 1:
            raise SeqdmError("Batches mix the training corpora, so give `rejected` to all or none.")

    def _check_mixing(self) -> None:
        train = self.corpora("train")
        if is_mixed(train, self.batching) and not self.batching.shuffle:
            raise SeqdmError(
                "Weights, temperature and epoch_size draw pairs at random, which "
                "Batching(shuffle=False) forbids. Remove one or the other."
            )
        if any(spec.augmentation.is_on for spec in train) and any(spec.factors for spec in train):
            raise SeqdmError("Augmentation would put the factors out of step. Remove one of them.")
        for corpus in train:
            if corpus.augmentation.is_on and (corpus.messages or corpus.rejected):
                raise SeqdmError(
                    f"Conversations and preference pairs are never augmented. Give the training "
                    f"corpus {corpus.name} augment=False."
                )
        columns = [one.extra_columns or [] for one in train if one.extra_columns or not one.lang]
        if len(set(map(tuple, columns))) > 1:
            raise SeqdmError(
                "Batches mix the training corpora, so give all the same extra_columns."
            )
        if len({tuple(corpus.factors) for corpus in train}) > 1:
            raise SeqdmError("Batches mix the training corpora, so give all the same factors.")


def _as_plain(value: Any) -> Any:
    """Option groups become dicts of their changed fields, and functions their import paths."""
    if isinstance(value, tuple(GROUPS.values())):
        value = changed_fields(value)
    if isinstance(value, dict):
        return {name: _as_plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_plain, value))
    return import_path(value) if callable(value) else value


def _check_for_encoder(spec: CorpusSpec) -> None:
    if spec.source_lang is None and not spec.lang:
        raise SeqdmError(
            "Give source_lang, to the module or to each Corpus. For monolingual text, give "
            "Corpus(lang=...)."
        )
    if spec.lang and spec.split == "predict":
        raise SeqdmError(
            f"Nothing is hidden in predict. Give its corpus {spec.name} source_lang and "
            "target_lang in place of `lang`. They may be the same language."
        )
    if spec.lang and not spec.denoise:
        raise SeqdmError(
            f"An encoder needs a source for the monolingual {spec.split} corpus "
            f"{spec.name}. Give it denoise='bart' or denoise='t5', or set "
            "Batching(layout='decoder_only')."
        )


def _check_for_decoder_only(spec: CorpusSpec, tokenization: Tokenization) -> None:
    if not tokenization.joint or tokenization.target_vocab_file:
        raise SeqdmError("A decoder-only row needs one joint vocabulary, not one a side.")
    if spec.denoise:
        raise SeqdmError(
            "`denoise` needs Batching(layout='encoder_decoder'). Remove it: a decoder-only "
            "model learns monolingual text as it is."
        )
    if spec.factors:
        raise SeqdmError("Factors need Batching(layout='encoder_decoder').")
