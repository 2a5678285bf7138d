"""Give a module's settings to transformers' loggers, which all log `args.to_dict()`."""

from typing import Any

import transformers


class SettingsAmongArguments(transformers.TrainerCallback):
    """Adds the settings under `seqdm` while the loggers start. It must be the first callback."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    def on_train_begin(self, args: Any, *_: Any, **__: Any) -> None:
        args.to_dict = lambda: type(args).to_dict(args) | {"seqdm": self._settings}

    def on_epoch_begin(self, args: Any, *_: Any, **__: Any) -> None:
        vars(args).pop("to_dict", None)  # the arguments are saved with each checkpoint

    on_train_end = on_epoch_begin
