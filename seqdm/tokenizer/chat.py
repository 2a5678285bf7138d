"""Render a pair with a chat template as transformers does, and learn what the template adds."""

import json
import re
import string
from collections.abc import Callable
from datetime import datetime
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from seqdm.errors import SeqdmError
from seqdm.options.prompts import shared_length
from seqdm.tokenizer.encoders.encoder import Encoder
from seqdm.tokenizer.sensitivity import Sensitivity, WatchedTemplate

# For a template that cannot do without today's date. The real one would change the ids every day.
DEFAULT_DATE = "2025-01-01"
_CLOCK = "strftime_now"
_CLOCK_TEST = re.compile(rf"{_CLOCK}(?=\s+is\s+(not\s+|un)?defined)")
# These stand for the messages. Digits come through trimming, casing and quoting unchanged.
SYSTEM, QUESTION, _ANSWER = "5902741863", "7310958264", "4628590137"
# The template stands twice, since transformers cannot find an answer's tokens in captured text.
_ENDING_EARLY = string.Template(
    "{% if add_generation_prompt %}{% set whole_prompt %}\n$template{% endset %}"
    "{{ whole_prompt.removesuffix($cut_off) }}{% else %}\n$template{% endif %}"
)


class RefusedError(SeqdmError):
    """The chat template does not take a pair or a conversation of the corpus."""


class Turns(NamedTuple):
    """A rendered pair is `prompt + opening + the answer + closing`."""

    prompt: str  # what the template's prompt for generation and a whole pair have in common
    opening: str  # what a model must generate before its answer, such as an empty think block
    closing: str
    generation_only: str  # the rest of the prompt for generation, which no training row holds


class Chat:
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
        """All that decides the text that it renders."""
        return [self._text, self._variables]

    def render(self, question: str, answer: str | None = None, system: str = SYSTEM) -> str:
        """Both turns or, without an answer, the template's prompt for generation."""
        if answer is None:
            return self._render([question], system, add_generation_prompt=True)
        return self._render([question, answer], system, add_generation_prompt=False)

    def render_turns(self, turns: list[dict[str, Any]], *, add_generation_prompt: bool) -> str:
        """Raises a ValueError if the template refuses them, or acts on a guarded token."""
        render = partial(self._template.render, add_generation_prompt=add_generation_prompt)
        try:
            text, as_written = render(messages=turns), unguarded(turns)
            if as_written == turns or render(messages=as_written) == unguarded(text):
                return text
        except (jinja2.TemplateError, TypeError) as error:
            raise ValueError(error) from None
        raise ValueError(
            "it acts on a special token that a message spells out, which seqdm keeps as text. For "
            "a token that messages may hold, such as <think>, use the `add_tokens` method of a "
            "transformers tokenizer, and give that tokenizer as Tokenization(pretrained=...)"
        )

    def sensitivity(self, turns: list[dict[str, Any]]) -> Sensitivity:
        """What would make it treat a message otherwise than these turns' stand-ins."""
        run = {"messages": turns, "add_generation_prompt": False}
        return self._watched.sensitivity([turn["content"] for turn in turns], [run])

    @cached_property
    def pair_sensitivity(self) -> Sensitivity:
        """What would make it write a pair otherwise than `turns` says."""
        *asked, _ = answered = self._with_roles([QUESTION, _ANSWER], SYSTEM)
        runs = [
            {"messages": asked, "add_generation_prompt": True},
            {"messages": answered, "add_generation_prompt": False},
        ]
        found = self._watched.sensitivity([SYSTEM, QUESTION, _ANSWER], runs)
        _, *after_prompt = self.turns
        found.always_renders |= any(one in "".join(after_prompt) for one in found.stand_ins)
        return found

    def answer_span(self, turns: list[dict[str, Any]], at: int, whole: str, space: str) -> slice:
        """Where a model writes the turn `at` of the `whole` text: its opening, itself and its end.

        The turn is found by writing another in its place, so its words may stand elsewhere too.
        `space` is the white space before the opening that belongs to the answer.
        """
        stand_in = _ANSWER
        while stand_in in whole:
            stand_in += "0"
        other = [*turns[:at], {"role": "assistant", "content": stand_in}, *turns[at + 1 :]]
        try:
            probe = self.render_turns(other, add_generation_prompt=False)
        except ValueError:  # as where a tool's result must follow a call
            probe = ""
        before, found, after = probe.rpartition(stand_in)
        if not found or not whole.endswith(after):
            return self._span_by_prefixes(turns, at, whole)
        opened = before.removesuffix(self.turns.opening).removesuffix(space)
        closing = len(after) if at == len(turns) - 1 else self._closing_length(after)
        return slice(shared_length(opened, whole), len(whole) - len(after) + closing)

    @cached_property
    def turns(self) -> Turns:
        """What the template puts around the messages. QUESTION stands for the user's."""
        asked, whole = self.render(QUESTION), self.render(QUESTION, _ANSWER)
        before, found, closing = whole.rpartition(_ANSWER)
        prompt = asked[: shared_length(asked, before)]
        # The two texts may part inside a token, as `<think>` and `<text>` do.
        for token in self._added_tokens.finditer(before):
            if token.start() < len(prompt) < token.end():
                prompt = prompt[: token.start()]
        if not found or QUESTION not in prompt:
            _fail("it must write the message, in the same way with or without the answer after it")
        if self._has_system and SYSTEM not in prompt:
            _fail("it leaves the system message out, so put that text into the prompt")
        return Turns(prompt, before[len(prompt) :], closing, asked[len(prompt) :])

    @cached_property
    def end_of_turn(self) -> list[int]:
        """The tokens that close an answer or, without any, the one that opens the next turn."""
        tokens = self._added_tokens.findall(self.turns.closing)
        if not self.turns.closing.strip():
            longer = self._render([QUESTION, _ANSWER, QUESTION], SYSTEM, add_generation_prompt=True)
            tokens = self._added_tokens.findall(longer.rpartition(_ANSWER)[2])[:1]
        return [self._encoder.added[token] for token in tokens]

    def exported(self, answer_space: str) -> str:
        """The template with its variables and its date written in, for transformers to run.

        Its prompt for generation ends where training's prompts did, before `answer_space`.
        """
        text, variables = self._text, dict(self._variables)
        if date := variables.pop(_CLOCK, None):
            call = rf"""{_CLOCK}\(\s*(["'])(.*?)\1\s*\)"""
            text = re.sub(call, lambda found: repr(_clock(date)(found[2])), text)
        else:  # the template had no clock in training, and transformers would give it one
            text = _CLOCK_TEST.sub("no_clock", text)
        if cut_off := answer_space + self.turns.generation_only:
            text = _ENDING_EARLY.substitute(template=text.removesuffix("\n"), cut_off=repr(cut_off))
        # transformers supplies the special tokens, and a caller's own variables win.
        settings = [
            f"{{% set {name} = {name} if {name} is defined else {value!r} %}}"
            for name, value in variables.items()
            if not name.endswith("_token")
        ]
        return "\n".join([*settings, text])  # Jinja drops the line break after each statement

    @cached_property
    def _watched(self) -> WatchedTemplate:
        return WatchedTemplate(_environment(), *_text_and_globals(self._text, self._variables))

    @cached_property
    def _added_tokens(self) -> re.Pattern[str]:
        tokens = sorted(filter(str.strip, self._encoder.added), key=len, reverse=True)
        return re.compile("|".join(map(re.escape, tokens)))

    def _span_by_prefixes(self, turns: list[dict[str, Any]], at: int, whole: str) -> slice:
        """The same span, where the text up to a turn does not depend on the turns after it."""
        asked = self.render_turns(turns[:at], add_generation_prompt=True)
        answered = self.render_turns(turns[: at + 1], add_generation_prompt=False)
        if not whole.startswith(answered):
            raise ValueError(f"it does not show where turn {at + 1} begins and ends")
        return slice(shared_length(asked, answered), len(answered))

    def _closing_length(self, rest: str) -> int:
        """How much of the text after an earlier answer is the end of that answer."""
        tokens = f"(?:{self._added_tokens.pattern})"
        # A last answer may be closed by another token, or by none.
        first_token = re.match(rf"\s*{tokens}", rest)
        usual = re.match(rf"(?s).*?{tokens}\s*|.*", self.turns.closing)
        assert usual is not None
        for closing in (self.turns.closing, usual[0]):
            if closing.strip() and rest.startswith(closing):
                return len(closing)
        return first_token.end() if first_token else 0

    def _with_roles(self, texts: list[str], system: str) -> list[dict[str, Any]]:
        roles = ("user", "assistant")
        turns = [{"role": roles[at % 2], "content": text} for at, text in enumerate(texts)]
        return [{"role": "system", "content": system}, *turns] if self._has_system else turns

    def _render(self, texts: list[str], system: str, *, add_generation_prompt: bool) -> str:
        turns = self._with_roles(texts, system)
        try:
            return self.render_turns(turns, add_generation_prompt=add_generation_prompt)
        except ValueError as error:
            if texts[0] == QUESTION:
                _fail(error)
            message, reason = unguarded(texts[0]), str(error).rstrip(".")
            raise RefusedError(
                f"The chat template refuses the pair whose message is {message!r:.200}: {reason}. "
                "Mend that pair, or remove it."
            ) from None


def _environment() -> jinja2.Environment:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    # Jinja's own filter escapes for HTML, and transformers replaces it.
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False} | options
    )
    return environment


def _text_and_globals(text: str, variables: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    # transformers' own tag only marks the answer, which is found here by other means.
    text = re.sub(r"(\{%-?\s*)generation\b", r"\1if true", text)
    text = re.sub(r"(\{%-?\s*)endgeneration\b", r"\1endif", text)
    known = {"raise_exception": _refuse, "tools": None, "documents": None} | variables
    if _CLOCK in variables:
        known[_CLOCK] = _clock(variables[_CLOCK])
    return text, known


def _clock(date: Any) -> Any:
    try:
        return datetime.fromisoformat(date).strftime
    except (TypeError, ValueError):
        raise SeqdmError(
            f"chat_template_kwargs has {_CLOCK}={date!r}. Give a date such as {DEFAULT_DATE!r}."
        ) from None


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _fail(problem: object) -> NoReturn:
    raise SeqdmError(
        f"The chat template fails on a user's message and its answer: {problem}. Give another "
        "template as Tokenization(chat_template=...)."
    )


# It is put between the characters of such a token, and is taken out before the text is encoded.
BREAK = "\uf8f2seqdm\uf8f2"


def guarded(value: Any, encoder: Encoder) -> Any:
    """A text or a conversation, with the special tokens in it broken up."""
    pattern = encoder.special_pattern
    return _each_text(value, lambda text: pattern.sub(lambda found: BREAK.join(found[0]), text))


def unguarded(value: Any) -> Any:
    return _each_text(value, lambda text: text.replace(BREAK, ""))


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
