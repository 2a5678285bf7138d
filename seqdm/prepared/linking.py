"""Tell which texts are linked to each other by the corpora that they are sides of."""

from collections.abc import Hashable, Iterable


class Links:
    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def root(self, text: Hashable) -> Hashable:
        """The text that stands for all that are linked to this one."""
        while text in self._parents:
            text = self._parents[text]
        return text

    def join(self, texts: Iterable[Hashable]) -> bool:
        """Link the texts. Tells whether any two of them were not linked before."""
        first, *others = dict.fromkeys(map(self.root, texts))
        self._parents.update(dict.fromkeys(others, first))
        return bool(others)
