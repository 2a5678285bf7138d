"""The batches' settings."""

from dataclasses import dataclass
from typing import Literal

from seqdm.errors import SeqdmError
from seqdm.validation import check_fields


@dataclass(frozen=True, kw_only=True)
class Batching:
    """How pairs become batches and updates. A change only re-plans, and is checked on resume.

    Args:
        max_tokens: The most padded tokens in a batch: its rows times its longer side.
        tokens_per_update: The mean number of real target tokens in an optimizer update, over all
            devices. It sets the Trainer's accumulation. Default: use the Trainer's own.
        plan_tokens: The budget that updates are planned with. Their batches are then cut to fit
            `max_tokens`. Default: `max_tokens`, or on resume the checkpoint's.
        max_pairs: The most rows in a batch.
        pad_to_multiple_of: Round each batch's lengths up to a multiple of this.
        rows_multiple_of: Round each batch's row count up to a multiple of this, with filler rows.
        bucket_width: Pad every batch to one of a few fixed shapes, this many tokens apart.
        bucket_scaling: Scale the shorter side's bucket step by the mean length ratio.
        shuffle: Sort by length and shuffle each epoch. If off, pairs come in input order.
        heaviest_first: Start epoch 0 with the batches that need the most memory.
        layout: Source and target in separate rows, or joined in one for a decoder-only model.
        loss_on: Which tokens of a decoder-only row have labels.
        temperature: Give each training corpus a share in proportion to size ** (1 / temperature),
            times its weight if it has one.
        epoch_size: Pairs in an epoch drawn from weighted corpora. Default: all their pairs' count.
    """

    max_tokens: int = 4096
    tokens_per_update: int | None = None
    plan_tokens: int | None = None
    max_pairs: int | None = None
    pad_to_multiple_of: int = 1
    rows_multiple_of: int = 1
    bucket_width: int | None = None
    bucket_scaling: bool = True
    shuffle: bool = True
    heaviest_first: bool = False
    layout: Literal["encoder_decoder", "decoder_only"] = "encoder_decoder"
    loss_on: Literal["target", "all"] = "target"
    temperature: float | None = None
    epoch_size: int | None = None

    def __post_init__(self) -> None:
        budgets = ("max_tokens", "tokens_per_update", "plan_tokens", "max_pairs")
        steps = ("pad_to_multiple_of", "rows_multiple_of", "bucket_width")
        check_fields(self, positive=(*budgets, *steps, "temperature", "epoch_size"))
        if self.plan_tokens and not self.tokens_per_update:
            raise SeqdmError(
                "Batching(plan_tokens=...) needs tokens_per_update. Without it an update is one "
                "batch for each device and accumulation step, so it depends on the hardware."
            )
        if self.max_pairs is not None and self.max_pairs % self.rows_multiple_of:
            raise SeqdmError(
                f"Batching(max_pairs={self.max_pairs}) must be a multiple of "
                f"rows_multiple_of={self.rows_multiple_of}."
            )
        if self.loss_on == "all" and self.layout != "decoder_only":
            raise SeqdmError("Batching(loss_on='all') needs layout='decoder_only'.")
        if not self.bucket_scaling and self.bucket_width is None:
            raise SeqdmError("Batching(bucket_scaling=False) needs a bucket_width.")
        if not self.shuffle and (self.heaviest_first or self.bucket_width):
            other = "heaviest_first" if self.heaviest_first else "bucket_width"
            raise SeqdmError(
                f"Batching(shuffle=False) keeps the input order, which {other} would change. "
                "Remove one of them."
            )
