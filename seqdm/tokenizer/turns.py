"""Check that a conversation's turns come out of a chat template, and find its answers there.

A turn's words may be quoted or trimmed, and may occur elsewhere too. So both are done by rendering
the conversation again with placeholders. Each function raises a ValueError, whose text speaks of
the template as "it".
"""

from itertools import count
from typing import Any

from seqdm.characters import ANSWER_PLACEHOLDER, TURN_PLACEHOLDER, turn_placeholder
from seqdm.corpus.conversations import Conversation
from seqdm.tokenizer.chat import Chat

# The most answers that each need a rendering of the whole conversation to be found.
MAX_SEPARATE_ANSWERS = 256


def render_checked(chat: Chat, turns: Conversation, *, add_generation_prompt: bool) -> str:
    """Return the rendered turns, or raise if a text, a call or the tools do not come out."""
    if not turns:
        return ""
    text = chat.render_turns(turns, add_generation_prompt=add_generation_prompt)
    marked, marks = _with_marks(turns)
    probe = _probe(chat, marked, add_generation_prompt=add_generation_prompt)
    written = set(TURN_PLACEHOLDER.findall(probe))
    if probe and (lost := [what for mark, what in marks.items() if mark not in written]):
        raise ValueError(f"it leaves out {lost[0]}")
    for index, turn in enumerate(turns):
        if isinstance(tools := turn.get("tools"), list) and tools:
            doubled = [*turns[:index], turn | {"tools": tools * 2}, *turns[index + 1 :]]
            if _probe(chat, doubled, add_generation_prompt=add_generation_prompt) == text:
                raise ValueError("it leaves out the tools")
    return text


def answer_spans(chat: Chat, turns: Conversation, text: str, leading_space: str) -> list[slice]:
    """Return where each answer is in the rendered text, from its opening to its closing.

    `leading_space` is the white space before the opening that belongs to the answer.
    """
    answers = [index for index, turn in enumerate(turns) if turn["role"] == "assistant"]
    copies = _find_copies(chat, turns, answers, text, leading_space)
    if len(answers) - len(copies) > MAX_SEPARATE_ANSWERS:
        raise ValueError(
            f"over {MAX_SEPARATE_ANSWERS} answers, the limit for one conversation, have calls or "
            "reasoning, or are not just copied"
        )
    spans: list[slice] = []
    for index in answers:
        previous_stop = spans[-1].stop if spans else 0
        span = copies.get(index) or _find_by_replacing(chat, turns, index, text, leading_space)
        if span is None or span.start < previous_stop:
            span = _span_by_prefixes(chat, turns, index, text, leading_space)
        elif index == len(turns) - 1:
            span = slice(span.start, len(text))
        elif closing := chat.closing_length(text, span.stop):
            span = slice(span.start, span.stop + closing)
        elif chat.end_of_turn:
            raise ValueError(f"it writes no token that ends turn {index + 1}")
        if not previous_stop <= span.start <= span.stop:
            raise ValueError(f"it does not show where turn {index + 1} begins and ends")
        spans.append(span)
    return spans


def _probe(chat: Chat, turns: Conversation, *, add_generation_prompt: bool = False) -> str:
    """Return the text of altered turns, or nothing if the template refuses those."""
    try:
        return chat.run(turns, add_generation_prompt=add_generation_prompt)
    except ValueError:  # as where a tool's result must follow a call
        return ""


def _with_marks(turns: Conversation) -> tuple[Conversation, dict[str, str]]:
    """Return the turns with a mark after each text and called name, and what each mark is for."""
    marks: dict[str, str] = {}

    def mark(text: str, what: str) -> str:
        placeholder = turn_placeholder(len(marks))
        marks[placeholder] = what
        return text + placeholder

    def mark_call(call: dict[str, Any], what: str) -> dict[str, Any]:
        return call | {
            "function": call["function"] | {"name": mark(call["function"]["name"], what)}
        }

    marked = [dict(turn) for turn in turns]
    for number, turn in enumerate(marked, 1):
        place = f"the turn with the role {turn['role']!r} (turn {number})"
        if turn["content"].strip():
            turn["content"] = mark(turn["content"], place)
        if calls := turn.get("tool_calls"):
            turn["tool_calls"] = [mark_call(call, f"a call in {place}") for call in calls]
    return marked, marks


def _find_copies(
    chat: Chat, turns: Conversation, answers: list[int], text: str, leading_space: str
) -> dict[int, slice]:
    """Return the spans, without closings, of the answers that are only text. It renders once.

    The result is empty unless the template does nothing but copy each once, and perhaps trim it.
    """
    plain = [index for index in answers if turns[index].keys() <= {"role", "content", "weight"}]
    probe_turns = list(turns)
    for index in plain:
        probe_turns[index] = {"role": "assistant", "content": turn_placeholder(index)}
    probe = _probe(chat, probe_turns) if plain else ""
    first, *literals = TURN_PLACEHOLDER.split(probe)
    in_order = TURN_PLACEHOLDER.findall(probe) == list(map(turn_placeholder, plain))
    if not (in_order and text.startswith(first)):
        return {}
    copies, start = {}, len(first)
    for index, literal in zip(plain, literals, strict=True):
        content = turns[index]["content"]
        forms = (content, content.strip(), content.lstrip(), content.rstrip())
        copy = next((form for form in forms if text.startswith(form + literal, start)), None)
        if copy is None:
            return {}
        copies[index] = slice(_opening_start(chat, text, start, leading_space), start + len(copy))
        start += len(copy) + len(literal)
    return copies if start == len(text) else {}


def _find_by_replacing(
    chat: Chat, turns: Conversation, index: int, text: str, leading_space: str
) -> slice | None:
    """Return any answer's span, without its closing, if replacing it alters nothing after it."""
    placeholders = (ANSWER_PLACEHOLDER + "0" * zeros for zeros in count())
    placeholder = next(candidate for candidate in placeholders if candidate not in text)
    probe_turns = list(turns)
    probe_turns[index] = {"role": "assistant", "content": placeholder}
    before, separator, after = _probe(chat, probe_turns).rpartition(placeholder)
    if not separator or not text.endswith(after):
        return None
    before_answer = before[: _opening_start(chat, before, len(before), leading_space)]
    return slice(chat.shared_length(before_answer, text), len(text) - len(after))


def _opening_start(chat: Chat, text: str, start: int, leading_space: str) -> int:
    """Return where the answer begins whose words begin at `start`."""
    for markup in (chat.markup.opening, leading_space):
        if text.endswith(markup, 0, start):
            start -= len(markup)
    return start


def _span_by_prefixes(
    chat: Chat, turns: Conversation, index: int, text: str, leading_space: str
) -> slice:
    """Find an answer's span, if the text up to a turn does not depend on the turns after it."""
    prompt = chat.run(turns[:index], add_generation_prompt=True)
    answered = chat.run(turns[: index + 1], add_generation_prompt=False)
    if not text.startswith(answered):
        raise ValueError(f"it does not show where turn {index + 1} begins and ends")
    prompt = prompt.removesuffix(leading_space + chat.markup.generation_only)
    return slice(chat.shared_length(prompt, answered), len(answered))
