"""A layout decides how a pair's two sides stand in a batch: their frame, room and padding."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from seqdm.batches.frames import Frame
from seqdm.batches.rows import Rows
from seqdm.corpus.split_corpus import SplitCorpus
from seqdm.planning.options import Batching
from seqdm.planning.shapes import Bucket, round_up
from seqdm.planning.sorting import Lengths
from seqdm.ragged import Ragged
from seqdm.tokenization.options import Tokenization
from seqdm.tokenization.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class Layout(ABC):
    has_encoder: ClassVar[bool]  # whether it is for a model with one

    batching: Batching
    training: bool
    labelled: bool  # False in predict
    one_sided: bool  # whether no corpus has a source to read

    @abstractmethod
    def check_options(self, corpus: SplitCorpus, tokenization: Tokenization) -> None:
        """Refuse the settings that this layout cannot serve, before any file is read."""

    @abstractmethod
    def check_vocabulary(self, corpus: SplitCorpus, vocabulary: Vocabulary) -> None:
        """Refuse a vocabulary that this layout cannot serve."""

    @staticmethod  # noqa: B027
    def check_unknown_start(vocabulary: Vocabulary) -> None:
        """Called when a pretrained tokenizer's files do not tell which id starts a decoder."""

    @abstractmethod
    def frame(self, own: Frame, suffix: list[int] | None, *, prompted: bool) -> Frame:
        """The frame of a corpus's rows. `own` is the frame that each side would have by itself."""

    @abstractmethod
    def with_target_tags(self, frame: Frame, tags: list[int]) -> Frame:
        """The frame with ids before the target's text, which generation is given."""

    @property
    def labels_fill_target(self) -> bool:
        """Whether every target column has a label, so that one array of lengths serves both."""
        return False

    @abstractmethod
    def extents(self, source: np.ndarray, target: np.ndarray) -> Lengths:
        """What each pair takes in a batch, given the columns of its two framed sides."""

    def with_answers(self, lengths: Lengths, spans: Ragged) -> Lengths:
        """The lengths, with the labels of each row that is a conversation."""
        if self.batching.loss_on == "all":
            return lengths
        starts, stops = spans.values.astype(np.int64).reshape(-1, 2).T
        owners = np.repeat(np.arange(len(spans.lengths)), spans.lengths // 2)
        counts = np.bincount(owners, stops - starts, len(spans.lengths)).astype(np.int64)
        return replace(lengths, labels=np.where(spans.lengths > 0, counts, lengths.labels))

    @abstractmethod
    def buckets(self, source: int, target: int, width: int, lengths: Lengths) -> list[Bucket]:
        """The fixed shapes, for sides of at most these many columns."""

    def arrange(self, rows: Rows) -> Rows:
        """Do the work on framed rows that is quicker for many batches at once."""
        return rows

    @abstractmethod
    def pad(self, rows: Rows, least: Bucket, pad_id: int) -> dict[str, Any]:
        """One batch's ids, labels, masks and `num_labels`, with at least these source and target
        columns. A row without ids is a filler row."""

    def _width(self, needed: int, least: int) -> int:
        return max(round_up(max(needed, 1), self.batching.pad_to_multiple_of), least)


def layout_type(batching: Batching) -> type[Layout]:
    """Each value of `Batching.layout` names a file in this folder."""
    return import_module(f"seqdm.batches.{batching.layout}").LAYOUT


def layout_of(batching: Batching, *corpora: SplitCorpus) -> Layout:
    """The layout of one corpus, or of several of one split that share their batches."""
    return layout_type(batching)(
        batching=batching,
        training=corpora[0].split == "train",
        labelled=corpora[0].split != "predict",
        one_sided=all(corpus.source_lang is None for corpus in corpora),
    )


def with_layout_noted(vocabulary: Vocabulary, batching: Batching) -> Vocabulary:
    return replace(vocabulary, layout=batching.layout)


def with_trained_layout(batching: Batching, vocabulary: Vocabulary) -> Batching:
    """The batching under the layout that the vocabulary was used with, if that is known."""
    trained: Any = vocabulary.layout or ("decoder_only" if vocabulary.chat_template else "")
    return replace(batching, layout=trained) if trained else batching


def check_trained_layout(vocabulary: Vocabulary, batching: Batching) -> None:
    if vocabulary.layout not in ("", batching.layout):
        warnings.warn(
            f"Training with this tokenizer had Batching(layout={vocabulary.layout!r}). Set that "
            "here too, or the model gets other input than it has learned from.",
            stacklevel=2,
        )
