from pathlib import Path

import pytest

from seqdm import Corpus, SeqdmError
from tests.support import make_module, write_pairs

BYTES = {"vocab_size": 259}


def factored(source_labels="DET NOUN\nVERB\n", prefix="train"):
    write_pairs(prefix, [("ab  cü", "x yz"), ("d", "w")])
    Path(f"{prefix}.pos").write_text(source_labels)
    Path(f"{prefix}.case").write_text("up low\nlow\n")
    factors = {"source_factors": [f"{prefix}.pos", f"{prefix}.case"]}
    return Corpus(prefix, target_factors=[f"{prefix}.case"], **factors)


def spelled(module, side, ids, factor=0):
    labels = module.factor_vocabs(side)[factor]
    return [" ".join(labels[at] if at >= 0 else "-" for at in row) for row in ids[..., factor]]


def test_labels_repeat_over_subwords_in_step_with_the_ids():
    module = make_module(factored(), tokenization=BYTES, batching={"shuffle": False})
    [batch] = module.train_dataloader()
    assert spelled(module, "source", batch.source_factors) == [
        "<frame> DET DET NOUN NOUN NOUN NOUN NOUN <frame>",
        "<frame> VERB <frame>" + " <pad>" * 6,
    ]
    assert spelled(module, "source", batch.source_factors, 1)[0].startswith("<frame> up up low")
    assert spelled(module, "target", batch.target_factors)[0] == "<frame> up low low low"
    assert spelled(module, "target", batch.factor_labels) == [
        "up low low low <frame>",
        "low <frame> - - -",
    ]


def test_prompts_and_unseen_labels():
    options = {"kind": "word", "source_prefix": "do it: "}
    module = make_module(factored(), val=factored("DET NEW\nVERB\n", "val"), tokenization=options)
    [batch] = module.val_dataloader()
    assert "<frame> <frame> <frame> DET <unk> <frame>" in spelled(
        module, "source", batch.source_factors
    )


def test_factors_can_be_columns():
    Path("t.tsv").write_text("pos\tde\ten\nA B\ta b\tx\n")
    module = make_module(Corpus("t.tsv", source_factors=["pos"]), tokenization={"kind": "word"})
    [batch] = module.train_dataloader()
    assert spelled(module, "source", batch.source_factors) == ["<frame> A B <frame>"]


def test_a_wrong_label_count_names_the_line():
    with pytest.raises(SeqdmError, match=r"line 2 has 1 source words.*train\.pos has 2 labels"):
        make_module(factored("DET NOUN\nVERB X\n")).prepare_data()


def test_every_split_needs_the_same_factors():
    with pytest.raises(SeqdmError, match="same number of source_factors"):
        make_module(factored(), val="train").prepare_data()
