"""The state that checkpoints, loaders and exports save, spelled out.

Every key here is a stored format. A state holds only values that JSON and `weights_only` take.
The readers expect today's keys, so a saved state goes through `migrate.upgrade_state` first.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from seqdm.errors import SeqdmError
from seqdm.options.groups import SHARDED_STATE

MODULE_KEY, MODULE_FORMAT = "seqdm_format", 1
RUN_FORMAT = 1
# Raise it when a release corrects which rows some settings give.
ROWS_VERSION = 2

# A vocabulary's state always has these keys.
VOCABULARY_KEYS = (
    *("tokenizers", "sizes", "bos_id", "eos_id", "pad_id", "unk_id"),
    *("source_head", "target_head", "tail", "delimiter", "source_prefix", "source_suffix"),
    *("language_codes", "code_position", "factors"),
)
# It leaves these out while they are empty, so that a new one alters no fingerprint.
OPTIONAL_VOCABULARY_KEYS = ("chat_template", "chat_template_kwargs")
# These are optional too. They alter no id that a model is given, so no fingerprint covers them.
VOCABULARY_REMARKS = (
    *("generation_stop_ids", "cues", "layout", "thinned", "positions"),
    *("own_config", "own_chat_template", "spellings"),
    *("own_tool_template", "system_messages", "has_bare_sources", "full_names"),
)

# A run's fingerprint records all that decides the pairs in each update, apart from the hardware.
Fingerprint = dict[str, Any]
DATA, TOKENIZER, SEED, PLAN_VERSION = "data", "tokenizer", "seed", "plan version"
DEFAULTS = "defaults version"
QUOTAS, BUCKETS, STAGES = "pairs an epoch", "buckets", "stages of the schedule"
ROUNDS = "rounds of the schedule"  # only under one
HELD_OUT = "held out"
ACROSS_CORPORA, BY_SENTENCE = "across corpora", "by sentence"  # keys within HELD_OUT
EXTRAS = "digest of extra_columns"  # only if a corpus has any
AUGMENTED_CORPORA, AUGMENTED_SAMPLE = "augmented corpora", "augmented sample"
# It has these options of Batching, as "batching.NAME". `max_tokens` stands for the budget that the
# run is planned with, so `plan_tokens` needs no key.
BATCHING_OPTIONS = (
    *("max_tokens", "tokens_per_update", "max_pairs", "pad_to_multiple_of", "rows_multiple_of"),
    *("bucket_width", "bucket_scaling", "shuffle", "heaviest_first", "layout", "loss_on"),
    *("temperature", "epoch_size"),
)
# It has those of these rates that are above 0, as "augmentation.NAME".
AUGMENTATION_RATES = (
    *("subword_dropout", "upper_case", "lower_case", "title_case"),
    *("drop_end_punctuation", "typos"),
)


class Defaults(NamedTuple):
    """What the options that are not set mean for a run. It keeps those that it began with.

    A fingerprint holds only the version. If a default changes, raise that, and give the old values
    to `migrate/defaults.py`.
    """

    version: int = 2
    filters: tuple[tuple[str, Any], ...] = ()  # values for those fields of Filters that are None
    stops: bool = True  # whether findings can stop its training and its validation
    overlap_in_either_direction: bool = True
    fits_rows_to_model: bool = True  # whether positions and budget bound a `max_length` that is set
    mixes_directions: bool = True  # whether the temperature is by direction, and not by corpus
    sample_follows_mix: bool = True  # that of a trained tokenizer
    masks_whole_characters: bool = True
    full_names: bool = True  # whether {target_language} names a script and a region
    drops_same_answers: bool = True
    plan_tokens: int | None = None  # a resumed run's budget, if the settings now give another


class HoldOut(NamedTuple):
    """What decides the pairs that `val_share` takes out of training."""

    share: float | None
    seed: int  # a checkpoint's outlives a change of the module's own
    across_corpora: bool = True  # whether a sentence is held out of every corpus that has it
    by_sentence: bool = True  # whether whole sentences are drawn, before the tokenizer is trained

    @classmethod
    def recorded_in(cls, fingerprint: Fingerprint) -> "HoldOut | None":
        """Return what chose a run's validation pairs, or None if it held none out."""
        record = fingerprint.get(HELD_OUT)
        if not (record and record["share"]):
            return None
        return cls(record["share"], record["seed"], record[ACROSS_CORPORA], record[BY_SENTENCE])

    def draws_like(self, other: "HoldOut") -> bool:
        """Return True if both rank the pairs alike, so that the smaller share is in the larger."""
        return self._replace(share=None) == other._replace(share=None)


class Position(NamedTuple):
    """How far a run is. It means the same on any number of ranks."""

    epoch: int = 0
    updates: int = 0  # done in this epoch
    finished: bool = False  # whether no update is left in this epoch

    def next_epoch(self) -> "Position":
        """Return the start of the first epoch that has not begun."""
        return Position(self.epoch + 1 if self.updates or self.finished else self.epoch)


@dataclass(frozen=True)
class RunState:
    """A loader's state. All that a resume needs, since any update can be planned again."""

    fingerprint: Fingerprint
    batches_per_update: int
    position: Position
    # Only Lightning saves these: its own view of the position, and the schedulers' steps.
    progress: dict[str, Any] | None = None
    schedulers: dict[str, Any] | None = None
    rows_version: int = ROWS_VERSION

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "RunState":
        if "fingerprint" not in state:
            raise SeqdmError(f"A state with the keys {list(state)} is not from a seqdm loader.")
        _check_format("The loader's state", state["format"], RUN_FORMAT)
        return cls(
            fingerprint=state["fingerprint"],
            batches_per_update=state["batches_per_update"],
            position=Position(state["epoch"], state["updates"], state["finished"]),
            progress=state.get("at"),
            schedulers=state.get("schedulers"),
            rows_version=state["rows_version"],
        )

    def as_dict(self) -> dict[str, Any]:
        state = {
            "format": RUN_FORMAT,
            "rows_version": self.rows_version,
            "fingerprint": dict(self.fingerprint),
            "batches_per_update": self.batches_per_update,
            "epoch": self.position.epoch,
            "updates": self.position.updates,
            "finished": self.position.finished,
        }
        if self.progress is not None:
            state |= {"at": self.progress, "schedulers": self.schedulers}
        return state


@dataclass(frozen=True)
class ModuleState:
    """A module's state: what its model's weights depend on and, under a trainer, its run."""

    vocabulary: dict[str, Any]
    training: Fingerprint  # of the last training with this module, or empty
    run: RunState | None = None
    # `trained_options_key` of the module's Tokenization, or None if that loads a tokenizer.
    tokenization: dict[str, Any] | None = None

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "ModuleState":
        run = RunState.from_dict(state["run"]) if state["run"] else None
        training = run.fingerprint if run else state["trained_with"]
        return cls(state["vocabulary"], training, run, state.get("tokenization"))

    def as_dict(self) -> dict[str, Any]:
        return {
            MODULE_KEY: MODULE_FORMAT,
            "vocabulary": self.vocabulary,
            "trained_with": self.training,
            "tokenization": self.tokenization,
            "run": self.run and self.run.as_dict(),
        }


def find_module_state(checkpoint: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return seqdm's part of a checkpoint, which Lightning files under the module's class name."""
    for state in (checkpoint, *checkpoint.values()):
        if isinstance(state, dict) and MODULE_KEY in state:
            check_module_format(state)
            return state
    return None


def load_module_state(name: str) -> dict[str, Any]:
    """Return seqdm's part of a checkpoint file or folder, without reading its weights."""
    import torch

    path = Path(name).expanduser()
    try:
        file = path / SHARDED_STATE if path.is_dir() else path
        checkpoint = dict(torch.load(file, "meta", weights_only=True))
    except Exception as error:  # a damaged archive can raise nearly anything
        problem = str(error).partition("\n")[0][:200].rstrip(". ")
        raise SeqdmError(f"Cannot load the checkpoint {name}: {problem}. Check the path.") from None
    if (state := find_module_state(checkpoint)) is None:
        raise SeqdmError(f"{name} was not trained with seqdm. Name its tokenizer.json instead.")
    return state


def check_module_format(state: Mapping[str, Any]) -> None:
    _check_format("The checkpoint's seqdm state", state.get(MODULE_KEY), MODULE_FORMAT)


def describe_differences(
    first: dict[str, Any], second: dict[str, Any], in_first: str, in_second: str
) -> str:
    """Return a clause for each key at which two fingerprints differ, or "" if they are equal."""
    return "; ".join(
        f"{key} is {first.get(key)} {in_first} and {second.get(key)} {in_second}"
        for key in first | second
        if first.get(key) != second.get(key)
    )


def _check_format(what: str, version: Any, known: int) -> None:
    if version != known:
        raise SeqdmError(
            f"{what} has format version {version}, and this seqdm reads version {known}. "
            "Upgrade seqdm."
        )
