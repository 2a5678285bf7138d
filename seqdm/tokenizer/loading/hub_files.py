"""Fetch a tokenizer's files from the hub. A file that cannot be reached never counts as absent."""

from functools import cached_property
from pathlib import Path
from typing import Any

from seqdm.errors import MissingInputError, log
from seqdm.storage.cache import Memo

# It only adds stop ids, so a run without a connection need not fail for want of it.
_DISPENSABLE = "generation_config.json"


class HubFiles:
    def __init__(self, name: str, memo: Memo) -> None:
        self._name, self._notes = name, memo
        self._repo, _, revision = name.removeprefix("hf://").partition("@")
        self._revision = revision or None
        self._found: dict[str, Path | None] = {}

    def find(self, file: str) -> Path | None:
        """The file in the hub's local cache, or None if the repository has no such file."""
        if file not in self._found:
            self._found[file] = self._fetch(file)
        return self._found[file]

    @cached_property
    def _listing(self) -> dict[str, Any] | None:
        """The revision's commit and files, from one request or else from the last that worked."""
        from huggingface_hub import model_info

        note = ["hub files", self._repo, self._revision]
        try:
            info = model_info(self._repo, revision=self._revision, timeout=30)
            files = [one.rfilename for one in info.siblings or []]
        except Exception:  # the hub client and its HTTP library share no base type
            return self._notes.recall(note)
        if not (info.sha and files):
            return None
        self._notes.remember(note, listing := {"commit": info.sha, "files": files})
        return listing

    def _fetch(self, file: str) -> Path | None:
        from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

        revision = self._revision
        if self._listing:
            if file not in self._listing["files"]:
                return None
            cached = try_to_load_from_cache(self._repo, file, revision=self._listing["commit"])
            if isinstance(cached, str):
                return Path(cached)
        try:
            return Path(hf_hub_download(self._repo, file, revision=revision))
        except Exception as error:
            if not self._listing and self._is_absent(file, error):
                return None
            # Offline on purpose, the user has declared that the local cache is all there is.
            if file == _DISPENSABLE or (constants.HF_HUB_OFFLINE and not self._listing):
                log.warning("Going on without %s of %s, which is not cached", file, self._name)
                return None
            raise MissingInputError(
                f"{self._name} is no local path, and its {file} cannot be had from the hub: "
                f"{error} Check the name and try again, or save the tokenizer to a folder and name "
                "that. With HF_HUB_OFFLINE=1, the files that are cached are taken for all."
            ) from None

    def _is_absent(self, file: str, error: Exception) -> bool:
        """Whether the hub has said, now or earlier, that the repository lacks this file."""
        from huggingface_hub import errors, try_to_load_from_cache

        if not isinstance(error, errors.EntryNotFoundError):
            return False
        if not isinstance(error, errors.LocalEntryNotFoundError):  # which means "could not reach"
            return True
        response = getattr(error.__cause__, "response", None)
        if response is not None and response.status_code == 404:  # as a mirror answers
            return True
        return try_to_load_from_cache(self._repo, file, revision=self._revision) is not None
