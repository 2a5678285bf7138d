"""Addition as a translation task."""

import random
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal

import pyarrow as pa

from seqdm import Batching, Loading, SeqdmError, Tokenization, TranslationDataModule
from seqdm.datamodule import Folder
from seqdm.options.validation import as_group

_ROW_WIDTH = 10  # of a one-digit problem in the decoder-only layout

Problems = list[tuple[int, int]]  # the operands of each


class ToyArithmeticDataModule(TranslationDataModule):
    """Sources `x + y =` and targets `z`, with the ids eos=0, `+`=1, `=`=2 and 3 + n for a number n.

    With one digit, every split holds the same 100 facts, and item i has x = i // 10, y = i % 10.
    With more, each digit is a token, and no val or test problem occurs in training in either order.

    Args:
        digits: The most digits in each operand.
        repeat: How often an epoch holds each training problem.
        problems: With several digits, the most training problems.
        val_every_n_updates: Validate after every so many updates of the run.
        batching: How pairs become batches. One-digit decoder-only rows are padded with eos to 10.
        loading: Where batches are built.
        seed: Decides the order of the problems, not which they are.
        cache_dir: Where prepared data is kept.
        on_mismatch: What resuming does if the settings differ from the checkpoint's.
    """

    def __init__(
        self,
        *,
        digits: int = 1,
        repeat: int = 1,
        problems: int = 20_000,
        val_every_n_updates: int | None = None,
        batching: Batching = Batching(),
        loading: Loading = Loading(),
        seed: int = 0,
        cache_dir: Folder = None,
        on_mismatch: Literal["error", "new_epoch"] = "error",
    ) -> None:
        sizes = {"digits": digits, "repeat": repeat, "problems": problems}
        for name, value in sizes.items():
            if not isinstance(value, int) or value < 1:
                raise SeqdmError(f"ToyArithmeticDataModule({name}={value!r}) must be 1 or more.")
        batching = as_group(Batching, batching)
        if batching.layout == "decoder_only" and digits == batching.pad_to_multiple_of == 1:
            batching = replace(batching, pad_to_multiple_of=_ROW_WIDTH)
        train, val, test = _problems(digits, problems)
        super().__init__(
            source_lang="problem",
            target_lang="answer",
            train=_table(train * repeat, digits),
            val=_table(val, digits),
            test=_table(test, digits),
            predict=_table(test, digits),
            val_every_n_updates=val_every_n_updates,
            tokenization=Tokenization(
                kind="word",
                vocab_file=str(Path(__file__).with_name("arithmetic.vocab.json")),
                source_suffix="",  # `=` already ends the problem
            ),
            batching=batching,
            loading=loading,
            seed=seed,
            cache_dir=cache_dir,
            on_mismatch=on_mismatch,
        )
        # `load_from_checkpoint` passes these to this class, so they must be its own arguments.
        names = ("val_every_n_updates", "loading", "seed", "cache_dir")
        shared = {name: self.hparams[name] for name in names}
        self.hparams.clear()
        self.hparams.update(sizes | shared, batching=asdict(batching))


def _problems(digits: int, count: int) -> tuple[Problems, Problems, Problems]:
    """Return the problems of train, val and test. They are the same for every seed."""
    if digits == 1:
        facts = [divmod(number, 10) for number in range(100)]
        return facts, facts, facts
    limit, generator = 10**digits, random.Random(0)
    val_size = min(500, limit * limit // 40)  # and as many for test
    # Drawing by rejection would crawl if it had to find nearly every problem there is.
    train_size = min(count, limit * limit * 3 // 4)
    # Dicts serve as sets that keep their order.
    unseen: dict[tuple[int, int], None] = {}
    train: dict[tuple[int, int], None] = {}
    while len(train) < train_size:
        x, y = (int(generator.random() * limit) for _ in range(2))
        if (x, y) in unseen or (y, x) in unseen:
            continue
        if len(unseen) < 2 * val_size:
            unseen[x, y] = None
        else:
            train[x, y] = None
    return list(train), list(unseen)[:val_size], list(unseen)[val_size:]


def _table(problems: Problems, digits: int) -> pa.Table:
    """Return the problems and their answers as text, with spaces between the tokens."""

    def spell(number: int) -> str:
        return str(number) if digits == 1 else " ".join(str(number))

    sources = [f"{spell(x)} + {spell(y)} =" for x, y in problems]
    return pa.table({"problem": sources, "answer": [spell(x + y) for x, y in problems]})
