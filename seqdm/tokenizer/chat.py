"""Render a chat template as transformers does, and find the markup that it adds to the messages.

The markup is found by rendering placeholders in place of real messages.
"""

import json
import re
import string
from collections.abc import Callable
from datetime import datetime
from functools import cached_property, partial
from itertools import cycle
from typing import Any, NamedTuple, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from seqdm.characters import ANSWER_PLACEHOLDER, ESCAPE, SYSTEM_PLACEHOLDER, USER_PLACEHOLDER
from seqdm.errors import SeqdmError
from seqdm.options.prompts import shared_length
from seqdm.tokenizer.encoders.encoder import Encoder
from seqdm.tokenizer.sensitivity import Sensitivity, WatchedTemplate

# For a template that cannot do without today's date. The real one would change the ids every day.
DEFAULT_DATE = "2025-01-01"
_NONE_IF_ABSENT = ("tools", "documents")
_CLOCK = "strftime_now"
_CLOCK_TEST = re.compile(rf"{_CLOCK}(?=\s+is\s+(not\s+|un)?defined)")
# Wraps an exported template, to take text off the end of its prompt for generation. The template
# stands twice, since transformers cannot find an answer's tokens in text that `set` has captured.
_ENDING_EARLY = string.Template(
    "{% if add_generation_prompt %}{% set whole_prompt %}\n$template{% endset %}"
    "{{ whole_prompt.removesuffix($cut_off) }}{% else %}\n$template{% endif %}"
)


class RefusedError(SeqdmError):
    """Raised when the chat template fails on a pair or a conversation of the corpus."""


class Markup(NamedTuple):
    """What a template writes for a pair, which is `prompt + opening + the answer + closing`."""

    prompt: str  # what the template's prompt for generation and a whole pair have in common
    opening: str  # what a model must generate before its answer, such as an empty think block
    closing: str  # what follows the answer, such as the end-of-turn token
    generation_only: str  # the rest of the prompt for generation, which no training row holds


class Chat:
    """A chat template, compiled with its variables, for one tokenizer."""

    def __init__(
        self, text: str, variables: dict[str, Any], encoder: Encoder, has_system: bool = False
    ) -> None:
        self._text, self._encoder, self._has_system = text, encoder, has_system
        self._variables = dict(variables)
        if _CLOCK in text and not _CLOCK_TEST.search(text):
            self._variables.setdefault(_CLOCK, DEFAULT_DATE)
        try:
            self._template = _environment().from_string(*_text_and_globals(text, self._variables))
        except jinja2.TemplateError as error:
            _fail(error)

    def __reduce__(self) -> tuple[Any, ...]:
        return Chat, (self._text, self._variables, self._encoder, self._has_system)

    @cached_property
    def with_system(self) -> "Chat":
        """The same template, for pairs that have a system message."""
        return Chat(self._text, self._variables, self._encoder, has_system=True)

    @property
    def identity(self) -> list[Any]:
        """Everything that decides the rendered text. Cache keys hold this."""
        return [self._text, self._variables]

    def render(
        self, question: str, answer: str | None = None, system: str = SYSTEM_PLACEHOLDER
    ) -> str:
        """Return a rendered pair or, without an answer, the template's prompt for generation."""
        if answer is None:
            return self._render([question], system, add_generation_prompt=True)
        return self._render([question, answer], system, add_generation_prompt=False)

    def render_turns(self, turns: list[dict[str, Any]], *, add_generation_prompt: bool) -> str:
        """Return a rendered conversation, whose messages may hold escaped special tokens.

        Raises a ValueError if the template refuses the turns, or if it would treat them in another
        way without the escapes.
        """
        render = partial(self._template.render, add_generation_prompt=add_generation_prompt)
        try:
            text, as_written = render(messages=turns), unescape_specials(turns)
            if as_written == turns or render(messages=as_written) == unescape_specials(text):
                return text
        except (jinja2.TemplateError, TypeError) as error:
            raise ValueError(error) from None
        raise ValueError(
            "it acts on a special token that a message spells out, which seqdm keeps as text. For "
            "a token that messages may hold, such as <think>, use the `add_tokens` method of a "
            "transformers tokenizer, and give that tokenizer as Tokenization(pretrained=...)"
        )

    def sensitivity(self, turns: list[dict[str, Any]]) -> Sensitivity:
        """Return what the template looks for in these turns, whose messages are placeholders."""
        run = {"messages": turns, "add_generation_prompt": False}
        return self._watched.sensitivity([turn["content"] for turn in turns], [run])

    @cached_property
    def pair_sensitivity(self) -> Sensitivity:
        """What in a pair's messages would make the template depart from `markup`."""
        answered = self.with_roles([USER_PLACEHOLDER, ANSWER_PLACEHOLDER], SYSTEM_PLACEHOLDER)
        runs = [
            {"messages": answered[:-1], "add_generation_prompt": True},
            {"messages": answered, "add_generation_prompt": False},
        ]
        placeholders = [SYSTEM_PLACEHOLDER, USER_PLACEHOLDER, ANSWER_PLACEHOLDER]
        sensitivity = self._watched.sensitivity(placeholders, runs)
        # Messages are filled into the prompt only, so a copy of one after it needs Jinja.
        after_prompt = self.markup.opening + self.markup.closing + self.markup.generation_only
        if any(placeholder in after_prompt for placeholder in placeholders):
            sensitivity.always_renders = True
        return sensitivity

    def answer_span(
        self, turns: list[dict[str, Any]], index: int, text: str, leading_space: str
    ) -> slice:
        """Return where the answer `turns[index]` is in the rendered text, from opening to closing.

        Its words may occur elsewhere too, so it is found by rendering a placeholder in its place.
        `leading_space` is the white space before the opening that belongs to the answer.
        """
        placeholder = ANSWER_PLACEHOLDER
        while placeholder in text:
            placeholder += "0"
        probe_turns = list(turns)
        probe_turns[index] = {"role": "assistant", "content": placeholder}
        try:
            probe = self.render_turns(probe_turns, add_generation_prompt=False)
        except ValueError:  # as where a tool's result must follow a call
            probe = ""
        before, separator, after = probe.rpartition(placeholder)
        if not separator or not text.endswith(after):
            return self._span_by_prefixes(turns, index, text, leading_space)
        before_answer = before.removesuffix(self.markup.opening).removesuffix(leading_space)
        closing_length = len(after) if index == len(turns) - 1 else self._closing_length(after)
        start = self._shared_length(before_answer, text)
        return slice(start, len(text) - len(after) + closing_length)

    @cached_property
    def markup(self) -> Markup:
        """What the template puts around a pair. Its prompt still has the placeholders."""
        generation_prompt = self.render(USER_PLACEHOLDER)
        pair = self.render(USER_PLACEHOLDER, ANSWER_PLACEHOLDER)
        before, answer, closing = pair.rpartition(ANSWER_PLACEHOLDER)
        prompt = generation_prompt[: self._shared_length(generation_prompt, before)]
        if not answer or USER_PLACEHOLDER not in prompt:
            _fail("it must write the message, in the same way with or without the answer after it")
        if self._has_system and SYSTEM_PLACEHOLDER not in prompt:
            _fail("it leaves the system message out, so put that text into the prompt")
        return Markup(prompt, before[len(prompt) :], closing, generation_prompt[len(prompt) :])

    @cached_property
    def end_of_turn(self) -> list[int]:
        """The ids that close an answer or, without any, the id that opens the next turn."""
        tokens = self._added_tokens.findall(self.markup.closing)
        if not self.markup.closing.strip():
            messages = [USER_PLACEHOLDER, ANSWER_PLACEHOLDER, USER_PLACEHOLDER]
            longer = self._render(messages, SYSTEM_PLACEHOLDER, add_generation_prompt=True)
            tokens = self._added_tokens.findall(longer.rpartition(ANSWER_PLACEHOLDER)[2])[:1]
        return [self._encoder.added[token] for token in tokens]

    def exported(self, answer_leading_space: str, role_tokens: dict[str, str]) -> str:
        """Return the template with its variables and its date written in, for transformers to run.

        Its prompt for generation ends where training's prompts did, before the answer's space.
        """
        text, variables = self._text, dict(self._variables)
        if date := variables.pop(_CLOCK, None):
            call = rf"""{_CLOCK}\(\s*(["'])(.*?)\1\s*\)"""
            text = re.sub(call, lambda match: repr(_clock(date)(match[2])), text)
        else:  # the template had no clock in training, and transformers would give it one
            text = _CLOCK_TEST.sub("no_clock", text)
        if cut_off := answer_leading_space + self.markup.generation_only:
            text = _ENDING_EARLY.substitute(template=text.removesuffix("\n"), cut_off=repr(cut_off))
        assignments = []
        for name, value in variables.items():
            # A caller's own variables win. transformers always supplies the special tokens, and
            # gives None for absent tools and documents.
            is_given = f"{name} is not none" if name in _NONE_IF_ABSENT else f"{name} is defined"
            if not name.endswith("_token"):
                assignments.append(f"{{% set {name} = {name} if {is_given} else {value!r} %}}")
            elif value != role_tokens.get(name):
                assignments.append(f"{{% set {name} = {value!r} %}}")
        return "\n".join([*assignments, text])  # Jinja drops the line break after each statement

    @cached_property
    def _watched(self) -> WatchedTemplate:
        return WatchedTemplate(_environment(), *_text_and_globals(self._text, self._variables))

    @cached_property
    def _added_tokens(self) -> re.Pattern[str]:
        tokens = sorted(filter(str.strip, self._encoder.added), key=len, reverse=True)
        return re.compile("|".join(map(re.escape, tokens)))

    def _shared_length(self, prompt: str, text: str) -> int:
        """Return how many characters both begin with, short of an added token that they part in."""
        length = shared_length(prompt, text)
        for token in self._added_tokens.finditer(text):
            if token.start() < length < token.end():  # as for `<think>` and `<text>`
                return token.start()
        return length

    def _span_by_prefixes(
        self, turns: list[dict[str, Any]], index: int, text: str, leading_space: str
    ) -> slice:
        """Find an answer's span, if the text up to a turn does not depend on the turns after it."""
        prompt = self.render_turns(turns[:index], add_generation_prompt=True)
        answered = self.render_turns(turns[: index + 1], add_generation_prompt=False)
        if not text.startswith(answered):
            raise ValueError(f"it does not show where turn {index + 1} begins and ends")
        prompt = prompt.removesuffix(leading_space + self.markup.generation_only)
        return slice(self._shared_length(prompt, answered), len(answered))

    def _closing_length(self, rest: str) -> int:
        """Return how many characters of the text after an earlier answer close that answer."""
        tokens = f"(?:{self._added_tokens.pattern})"
        # A last answer may be closed by another token, or by none.
        first_token = re.match(rf"\s*{tokens}", rest)
        usual_closing = re.match(rf"(?s).*?{tokens}\s*|.*", self.markup.closing)
        assert usual_closing is not None
        for closing in (self.markup.closing, usual_closing[0]):
            if closing.strip() and rest.startswith(closing):
                return len(closing)
        return first_token.end() if first_token else 0

    def with_roles(self, texts: list[str], system: str) -> list[dict[str, Any]]:
        """Return the texts as turns of a user and the assistant, after any system message."""
        roles = cycle(["user", "assistant"])
        turns = [{"role": next(roles), "content": text} for text in texts]
        return [{"role": "system", "content": system}, *turns] if self._has_system else turns

    def _render(self, texts: list[str], system: str, *, add_generation_prompt: bool) -> str:
        turns = self.with_roles(texts, system)
        try:
            return self.render_turns(turns, add_generation_prompt=add_generation_prompt)
        except ValueError as error:
            if texts[0] == USER_PLACEHOLDER:  # no real pair is at fault
                _fail(error)
            message, reason = unescape_specials(texts[0]), str(error).rstrip(".")
            raise RefusedError(
                f"The chat template refuses the pair whose message is {message!r:.200}: {reason}. "
                "Mend that pair, or remove it."
            ) from None


class _DictFunction:
    """What a template may do with `dict`."""

    __call__: Any = staticmethod(dict)
    fromkeys = staticmethod(dict.fromkeys)


class _PublicNamespace(jinja2.utils.Namespace):
    """A namespace without private names, which Python would take for its own hooks."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise jinja2.exceptions.SecurityError(f"a namespace takes no private name: {name!r}")
        super().__setitem__(name, value)


def _environment() -> jinja2.Environment:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    # Jinja's own filter escapes for HTML, and transformers replaces it.
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False} | options
    )
    # As in transformers, a template gets no hold of the class `dict`.
    environment.globals |= {"dict": _DictFunction(), "namespace": _PublicNamespace}
    return environment


def _text_and_globals(text: str, variables: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the template as plain Jinja takes it, and the globals that transformers gives it."""
    # transformers' own tag only marks the answer, which is found here by other means.
    text = re.sub(r"(\{%-?\s*)generation\b", r"\1if true", text)
    text = re.sub(r"(\{%-?\s*)endgeneration\b", r"\1endif", text)
    defaults = {"raise_exception": _raise_exception} | dict.fromkeys(_NONE_IF_ABSENT)
    template_globals = defaults | variables
    if _CLOCK in variables:
        template_globals[_CLOCK] = _clock(variables[_CLOCK])
    return text, template_globals


def _clock(date: Any) -> Callable[[str], str]:
    """Return a `strftime_now` that always gives that date."""
    try:
        return datetime.fromisoformat(date).strftime
    except (TypeError, ValueError):
        raise SeqdmError(
            f"chat_template_kwargs has {_CLOCK}={date!r}. Give a date such as {DEFAULT_DATE!r}."
        ) from None


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _fail(problem: object) -> NoReturn:
    raise SeqdmError(
        f"The chat template fails on a user's message and its answer: {problem}. Give another "
        "template as Tokenization(chat_template=...)."
    )


def escape_specials(value: Any, encoder: Encoder) -> Any:
    """Return a text or a conversation with the special tokens in it escaped, so they stay text.

    Once a template is rendered, only the special tokens that it wrote itself are then left whole.
    """
    pattern = encoder.special_pattern
    return _map_texts(value, lambda text: pattern.sub(lambda token: ESCAPE.join(token[0]), text))


def unescape_specials(value: Any) -> Any:
    """Undo `escape_specials`."""
    return _map_texts(value, lambda text: text.replace(ESCAPE, ""))


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Return a JSON value with each string in it changed."""
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
