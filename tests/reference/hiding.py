"""The reference's rules for a denoised row, whose spans are drawn by chance."""

import math
import re
from itertools import pairwise
from typing import NamedTuple


class Hiding(NamedTuple):
    kind: str
    share: float
    marks: list  # the mask token's id, or the sentinels'
    text: list  # its ids, with nothing hidden
    heads: dict
    tails: dict
    inside: set  # the ids that begin inside a character

    def check(self, source, target):
        source, target = self._unframed("source", source), self._unframed("target", target)
        if self.kind == "t5":
            assert restored(source, target, self.marks) == self.text
            spans = sum(number in self.marks for number in source)
        else:
            assert target == self.text
            pattern = "".join(".*" if one in self.marks else _letter(one) for one in source)
            assert re.fullmatch(pattern, "".join(map(_letter, target)))
            if self.marks[0] in target:  # a transform has added it, so spans cannot be counted
                return
            spans = source.count(self.marks[0])
        hidden, wanted = len(self.text) - len(source) + spans, self.share * len(self.text)
        least = min(1, len(self.text))
        if self.inside.intersection(self.text):  # its spans are of whole characters
            after_marks = {second for first, second in pairwise(source) if first in self.marks}
            after_marks |= {second for first, second in pairwise(target) if first in self.marks}
            assert 1 <= spans <= hidden and not after_marks & self.inside
            assert hidden - spans >= math.floor(wanted) - math.ceil(math.ceil(wanted) / 3)
            return
        assert max(least, math.floor(wanted)) <= hidden <= math.ceil(wanted)
        assert max(least, hidden // 3) <= spans <= math.ceil(hidden / 3)

    def _unframed(self, side, ids):
        head, tail = self.heads[side], self.tails[side]
        inner = ids[len(head) : len(ids) - len(tail)]
        assert ids == head + inner + tail
        return inner


def restored(source, target, sentinels):
    """A T5 row's text: the source, with the target's spans in the places of their sentinels."""
    places = [at for at, number in enumerate(target) if number in sentinels]
    assert [target[at] for at in places] == sentinels[: len(places)]
    assert (places[0], places[-1]) == (0, len(target) - 1)
    spans = {target[at]: target[at + 1 : end] for at, end in pairwise(places)}
    assert all(spans.values()) and [one for one in source if one in sentinels] == list(spans)
    return [number for one in source for number in spans.get(one, [one])]


def _letter(number):
    return chr(0x4E00 + number)
