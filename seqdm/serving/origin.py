"""Let a module learn which vocabulary its copies have used, as under `ddp_spawn` or `ddp_fork`."""

import os
import uuid
from dataclasses import dataclass, field

from seqdm.storage.cache import Memo
from seqdm.tokenizer.vocabulary import Vocabulary


@dataclass(frozen=True)
class Origin:
    """Names a module and the process that made it, to which Lightning returns only the weights."""

    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    process: int = field(default_factory=os.getpid)

    def tell(self, vocabulary: Vocabulary, memo: Memo) -> None:
        if os.getpid() != self.process:
            memo.remember(["module", self.name], vocabulary.state())

    def recall(self, memo: Memo) -> Vocabulary | None:
        state = memo.recall(["module", self.name])
        return state and Vocabulary.from_state(state)
