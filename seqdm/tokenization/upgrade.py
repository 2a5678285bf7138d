"""Where the same settings give another vocabulary than they did in seqdm 0.1."""

from dataclasses import replace

from seqdm.tokenization.marks import keeps_marks
from seqdm.tokenization.options import Tokenization
from seqdm.tokenization.vocabulary import Vocabulary


def differs_by_version(saved: Vocabulary, own: Vocabulary, options: Tokenization) -> bool:
    """If so, a run goes on with the vocabulary of its checkpoint."""
    if options.kind in ("bpe", "unigram") and not options.pretrained:
        other_marks = options.keep_marks is None and keeps_marks(saved) != keeps_marks(own)
        if other_marks or saved.thinned != own.thinned:
            return True
    # It knew less of how a pretrained model starts its decoder.
    started_alike = replace(saved, target_head=own.target_head, code_position=own.code_position)
    other_start = saved.fingerprint != own.fingerprint == started_alike.fingerprint
    return other_start and options.decoder_start_id is None
