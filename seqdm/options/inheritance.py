"""How training asked a model, and what a module takes over from that record.

A checkpoint or an export holds the record, as its vocabulary's `prompting` and `layout`.
"""

from dataclasses import replace
from typing import Any

from seqdm.options import prompts
from seqdm.options.corpus import as_list
from seqdm.options.settings import Settings
from seqdm.options.spec import CorpusSpec

# For each key of `Corpus.prompting_options`, the distinct values that training had.
Prompting = dict[str, list[Any]]


def prompting_after(earlier: Prompting, train: list[CorpusSpec]) -> Prompting:
    """Return the record of a model that is trained on these corpora after that earlier training.

    An option is recorded only if all corpora have it, as the model then never saw a text without.
    """
    prompting = {key: values for key, values in earlier.items() if not _decides(train, key)}
    by_key: Prompting = {}
    for spec in train:
        for key, option in spec.prompting_options.items():
            by_key.setdefault(key, []).append(getattr(spec, option))
    for key, values in by_key.items():
        if all(values):
            distinct = {str(value): value for value in values}  # a list cannot go into a set
            prompting[key] = sorted(distinct.values(), key=str)
    return prompting


def inheriting(settings: Settings, prompting: Prompting, layout: str) -> Settings:
    """Return the settings with each option that they leave open, and of which training had one.

    What the module's own training corpora decide is not inherited, in any split.
    """
    inherited = {
        key: values[0]
        for key, values in prompting.items()
        if len(values) == 1 and not _decides(settings.corpora("train"), key)
    }
    affixes = settings.tokenization.source_prefix or settings.tokenization.source_suffix is not None
    if affixes or any(map(_needs_context, as_list(inherited.get("prompt")))):
        inherited.pop("prompt", None)
    batching = settings.batching
    if batching.layout is None and layout not in ("", batching.layout_in_use):
        batching = replace(batching, layout=layout)  # type: ignore[arg-type]
    if not inherited and batching is settings.batching:
        return settings
    return replace(settings, inherited=inherited, batching=batching)


def _decides(train: list[CorpusSpec], key: str) -> bool:
    """Return True if any corpus has that option, or does without it on purpose."""
    return any(
        getattr(spec, option) or option in spec.declined or spec.expects("missing_prompt")
        for spec in train
        if (option := spec.prompting_options.get(key))
    )


def _needs_context(prompt: str) -> bool:
    """Return True for a prompt that is of no use without `context` and `documents`."""
    return f"{{{prompts.CONTEXT.column}}}" in prompt
