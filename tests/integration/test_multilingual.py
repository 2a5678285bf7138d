import gzip
import math
from collections import Counter
from pathlib import Path

import pytest
from lightning.pytorch import Trainer, seed_everything

from seqdm import Corpus, Evaluator, TranslationDataModule
from tests.harness import QUIET
from train_toy import Translator

WEIGHTS = {"de": 0.5, "fr": 0.3, "cs": 0.2}


def test_shares_follow_the_weights_and_the_tag_decides_the_language(public_data):
    def corpus(prefix, lang, **options):
        return Corpus(prefix, target_lang=lang, tag=f"<2{lang}>", **options)

    def text(name):
        return gzip.decompress((public_data / f"multi30k/{name}.gz").read_bytes())

    for lang in ("en", *WEIGHTS):
        Path(f"val.{lang}").write_bytes(b"".join(text(f"val.{lang}").splitlines(True)[:250]))
    train = public_data / "multi30k/train"
    module = TranslationDataModule(
        source_lang="en",
        train=[corpus(train, lang, weight=weight) for lang, weight in WEIGHTS.items()],
        val=[corpus("val", lang) for lang in WEIGHTS],
        tokenization={"vocab_size": 1500},
        batching={"max_tokens": 600},
    )
    owners = Counter(at for batch in module.train_dataloader() for at in batch.corpus_ids.tolist())
    shares = [owners[at] / owners.total() for at in range(3)]
    assert shares == pytest.approx(list(WEIGHTS.values()), rel=0.01)

    seed_everything(0)
    model = Translator(
        module.vocab_size, module.eos_id, encoder_layers=1, decoder_layers=1, learning_rate=5e-3
    )
    evaluator = Evaluator()
    Trainer(max_steps=300, limit_val_batches=0, **QUIET).fit(model, module)
    Trainer(callbacks=[evaluator], **QUIET).validate(model, module, verbose=False)

    words = {lang: Counter(text(f"train.{lang}").split()) for lang in WEIGHTS}

    def language_of(output):
        found = output.encode().split()
        return max(words, key=lambda lang: sum(math.log1p(words[lang][word]) for word in found))

    for lang in WEIGHTS:
        guesses = list(map(language_of, evaluator.outputs[f"val/en-{lang}"]))
        print(lang, shares, guesses.count(lang), "of", len(guesses))
        assert guesses.count(lang) > 0.98 * len(guesses)
