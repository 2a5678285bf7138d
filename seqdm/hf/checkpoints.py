"""Find and read the checkpoint folder that a Trainer resumes from."""

import json
from pathlib import Path
from typing import Any

from transformers.modeling_utils import load_state_dict

from seqdm.errors import SeqdmError, log
from seqdm.lightning.checks import check_new_tokens
from seqdm.options.settings import Settings
from seqdm.tokenizer.vocabulary import Vocabulary

STATE_FILE = "seqdm_state.json"  # a module's state, as a Lightning checkpoint holds it
_TRAINER_STATE_FILE = "trainer_state.json"  # transformers writes it last
_INCOMPLETE_FILE = "checkpoint-is-incomplete.txt"  # exists while enable_jit_checkpoint writes


def find_checkpoint(resume_from_checkpoint: Any, output_dir: Path) -> Path | None:
    """Return the folder to resume from, if any. True stands for the newest whole checkpoint."""
    if not resume_from_checkpoint:
        return None
    if resume_from_checkpoint is True:
        folder = _newest_whole(output_dir)
    elif not _is_whole(folder := Path(resume_from_checkpoint)):
        raise SeqdmError(
            f"{folder} is no checkpoint, or was not written to its end. Name another, or set "
            "resume_from_checkpoint=True for the newest whole one."
        )
    if not (folder / STATE_FILE).is_file():
        raise SeqdmError(
            f"{folder} has no {STATE_FILE}, so its place in the data is unknown. Load its "
            "weights into the model, and train without resume_from_checkpoint."
        )
    return folder


def steps_done(checkpoint: Path) -> int:
    """Return the number of optimizer steps that the checkpoint's run had taken."""
    return json.loads((checkpoint / _TRAINER_STATE_FILE).read_bytes())["global_step"]


def read_state(checkpoint: Path, settings: Settings) -> dict[str, Any]:
    """Return the module's state, unless the settings add tokens that the saved weights lack."""
    state = json.loads((checkpoint / STATE_FILE).read_bytes())
    weights = (
        weight
        for file in checkpoint.glob("*.safetensors")
        for weight in load_state_dict(str(file), map_location="meta").values()
    )
    check_new_tokens(Vocabulary.from_state(state["vocabulary"]), settings, weights)
    return state


def _newest_whole(output_dir: Path) -> Path:
    steps = {
        path: path.name.removeprefix("checkpoint-") for path in output_dir.glob("checkpoint-*")
    }
    folders = [path for path, step in steps.items() if step.isdecimal()]
    for folder in sorted(folders, key=lambda path: int(steps[path]), reverse=True):
        if _is_whole(folder):
            return folder
        log.warning("Passing over %s, which was not written to its end", folder)
    raise SeqdmError(
        f"{output_dir} holds no checkpoint that is whole. Remove resume_from_checkpoint."
    )


def _is_whole(folder: Path) -> bool:
    try:
        steps_done(folder)
    except (FileNotFoundError, NotADirectoryError, json.JSONDecodeError):
        return False
    return not (folder / _INCOMPLETE_FILE).exists()
