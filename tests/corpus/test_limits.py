"""Oversized and nested input gives pairs or a refusal, in a process with little memory to spare."""

import json
import resource
from pathlib import Path

import psutil
import pytest

from seqdm import SeqdmError
from tests.corpus.test_tables import chunks_of
from tests.processes import Forked

PAIR = '{"de": "a", "en": "x"'
UNIT = '<tmx><body><tu><tuv xml:lang="de"><seg>%s</seg></tuv><tuv xml:lang="en"><seg>x</seg></tuv>'
UNIT += "</tu></body></tmx>"


def nested(depth):
    return "[" * depth + "]" * depth


def wide_lines(cell):
    return "".join(f'{PAIR}, "unused": {cell(at)}}}\n' for at in range(40))


# Each file's text, and the error's words or the number of its pairs.
CASES = {
    "deep.json": (lambda: nested(40_000), "nested too deeply"),
    "field.json": (
        lambda: f'[{PAIR}, "n": {nested(40_000)}}}]',
        r"field\.json .* nested too deeply",
    ),
    "field.jsonl": (lambda: f'{PAIR}, "n": {nested(40_000)}}}', "line 1 .* nested too deeply"),
    "side.jsonl": (lambda: f'{{"de": {nested(150)}, "en": "x"}}', "not text"),
    "side.json": (lambda: f'[{{"de": {nested(600)}, "en": "x"}}]', "not text"),
    "lists.jsonl": (lambda: wide_lines(lambda _: json.dumps([[]] * 220_000)), 40),
    "keys.jsonl": (
        lambda: wide_lines(lambda at: json.dumps({f"{at}-{key}": 0 for key in range(60_000)})),
        40,
    ),
    "cut.json": (lambda: '[{"de": "' + "a" * 30_000_000, "Unterminated string.*cut short"),
    "long.json": (
        lambda: '[{"en": "x", "de": "' + "a" * 30_000_000 + '"}]',
        "line 1 is longer than the limit",
    ),
    "wide.tsv": (lambda: ("\t" * 1_000_000 + "\n") * 20, "over 10,000 cells"),
    "wide.csv": (lambda: ("," * 1_000_000 + "\n") * 20, "over 10,000 cells|no header"),
    "deep.tmx": (lambda: UNIT % ("<hi>" * 100_000 + "a" + "</hi>" * 100_000), 1),
    "long.tmx": (lambda: UNIT % ("a" * 30_000_000), "longer than the limit"),
}


def read_under_a_cap(name):
    cap = psutil.Process().memory_info().data + (700 << 20)
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    if isinstance(expected := CASES[name][1], int):
        assert sum(map(len, chunks_of(name))) == expected
    else:
        with pytest.raises(SeqdmError, match=expected):
            list(chunks_of(name))


@pytest.mark.parametrize("name", CASES)
def test_input_of_any_shape_needs_little_memory(name):
    Path(name).write_text(CASES[name][0]())
    status, output = Forked(read_under_a_cap, name).wait()
    assert not status, output
