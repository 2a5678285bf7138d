"""A corpus's files are written as soon as it is done, so that an interruption loses only one."""

from pathlib import Path

import pytest
import torch.distributed as dist
from lightning.pytorch import Trainer

from seqdm import Corpus, Evaluator
from tests.harness import QUIET, Model
from tests.integration.test_hf_trainer import trainer_of
from tests.processes import on_ranks
from tests.support import make_module, random_pairs, write_pairs


def unless_third(batch, outputs):
    if batch.corpus_ids.max() == 2:
        raise InterruptedError
    return outputs


def interrupt(loop, split, devices):
    corpora = [Corpus("train", name=name) for name in "abc"]
    dm = make_module(**{split: corpora}, batching={"max_pairs": 4})
    with pytest.raises(InterruptedError):
        if loop == "lightning":
            model = Model()
            step = lambda batch, *_: unless_third(batch, batch.source_ids)  # noqa: E731
            model.validation_step = model.test_step = model.predict_step = step
            trainer = Trainer(callbacks=[Evaluator(output_dir="out")], devices=devices, **QUIET)
            getattr(trainer, "validate" if split == "val" else split)(model, datamodule=dm)
        else:
            trainer = trainer_of(dm, "encoder_decoder", predict_with_generate=True)
            trainer.args.output_dir = "out"
            trainer._evaluation_step = lambda batch, *_: unless_third(batch, batch.source_ids)
            trainer.predict(split)
    if dist.is_initialized():
        dist.barrier()


@pytest.mark.parametrize("loop", ["lightning", "transformers"])
@pytest.mark.parametrize(("split", "ranks"), [("val", 1), ("test", 1), ("predict", 2)])
def test_the_finished_corpora_are_on_disk(loop, split, ranks):
    pairs = random_pairs(9)
    write_pairs("train", pairs)
    if ranks > 1:
        on_ranks(ranks, interrupt, loop, split, ranks)
    else:
        interrupt(loop, split, ranks)
    written = {path.name: path.read_text("utf-8") for path in Path("out").glob("*.txt")}
    sources = "".join(f"{source}\n" for source, _ in pairs)
    assert written == {f"{split}.a.txt": sources, f"{split}.b.txt": sources}
