"""Render a pair with a chat template, as transformers does."""

import re
from typing import NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from seqdm.errors import SeqdmError
from seqdm.tokenization.options import ROLES
from seqdm.tokenization.vocabulary import Vocabulary


class Chat:
    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        names = {number: token for token, number in vocabulary.encoder("source").specials.items()}
        numbers = {role: getattr(vocabulary, f"{role}_id") for role in ROLES}
        tokens = {f"{role}_token": names[at] for role, at in numbers.items() if at in names}
        # transformers' own tag only marks the answer, which is found here by other means.
        text = re.sub(r"(\{%-?\s*)generation\b", r"\1if true", text)
        text = re.sub(r"(\{%-?\s*)endgeneration\b", r"\1endif", text)
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            known = tokens | {"raise_exception": _fail, "tools": None, "documents": None}
            self._template = environment.from_string(text, known)
        except jinja2.TemplateError as error:
            _fail(error)

    def render(self, question: str, answer: str | None) -> str:
        """Without an answer, up to where the model is to begin it."""
        turns = {"user": question, "assistant": answer}.items()
        messages = [{"role": role, "content": text} for role, text in turns if text is not None]
        try:
            return self._template.render(messages=messages, add_generation_prompt=answer is None)
        except (jinja2.TemplateError, TypeError) as error:
            _fail(error)


def _fail(problem: object) -> NoReturn:
    raise SeqdmError(
        f"The chat template fails on a user's message and its answer: {problem}. Give a mended "
        "one as Tokenization(chat_template=...)."
    )
