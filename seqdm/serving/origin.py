"""Let a module learn which vocabulary its copies have used, as under `ddp_spawn` or `ddp_fork`."""

import os
import uuid
from dataclasses import dataclass, field

from seqdm.cache.notes import Notes
from seqdm.tokenization.vocabulary import Vocabulary


@dataclass(frozen=True)
class Origin:
    """Names a module and the process that made it, to which Lightning returns only the weights."""

    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    process: int = field(default_factory=os.getpid)

    def tell(self, vocabulary: Vocabulary, notes: Notes) -> None:
        if os.getpid() != self.process:
            notes.remember(["module", self.name], vocabulary.state())

    def recall(self, notes: Notes) -> Vocabulary | None:
        state = notes.recall(["module", self.name])
        return state and Vocabulary(**state)
