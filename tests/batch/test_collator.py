import sys
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest
import torch
from torch.nn.functional import cross_entropy

from seqdm import Corpus, SeqdmError, TranslationDataModule
from tests.support import SMOL, make_module, module_of, prepared, random_pairs, write_pairs

# bos=0, eos=1, pad=2, unk=3, then a=4, b=5, x=6, y=7.
PAIRS = [("a a b", "x"), ("b", "x y")]
WORDS = {"kind": "word"}
T, F, _ = True, False, -100


def only_batch(split="train", tokenization=WORDS, **batching):
    batching = {"shuffle": False} | batching
    module = module_of(
        PAIRS, val="train", predict="train", tokenization=tokenization, batching=batching
    )
    [batch] = getattr(module, f"{split}_dataloader")()
    order = batch.indices.where(batch.indices >= 0, 9).argsort()
    tensors = {name: value for name, value in vars(batch).items() if torch.is_tensor(value)}
    return replace(batch, **{name: tensor[order] for name, tensor in tensors.items()})


def test_encoder_decoder_fields():
    batch = only_batch()
    assert batch.source_ids.tolist() == [[0, 4, 4, 5, 1], [0, 5, 1, 2, 2]]
    assert batch.target_ids.tolist() == [[0, 6, 2], [0, 6, 7]]
    assert batch.labels.tolist() == [[6, 1, _], [6, 7, 1]]
    assert batch.source_padding_mask.tolist() == [[F] * 5, [F, F, F, T, T]]
    assert batch.target_padding_mask.tolist() == [[F, F, T], [F, F, F]]
    assert (batch.num_labels, batch.loss_scale, type(batch.loss_scale)) == (5, 1 / 5, float)
    assert {batch.source_ids.dtype, batch.labels.dtype, batch.indices.dtype} == {torch.int64}


def test_six_tensors_sequence_first():
    six = only_batch().sequence_first()
    assert six.source.T.tolist() == [[0, 4, 4, 5, 1], [0, 5, 1, 2, 2]]
    assert six.target.T.tolist() == [[0, 6, 1, 2], [0, 6, 7, 1]]
    assert six.source_next.T.tolist() == [[4, 4, 5, 1, 2], [5, 1, 2, 2, 2]]
    assert six.target_next.T.tolist() == [[6, 1, 2, 2], [6, 7, 1, 2]]
    assert six.source_padding_mask.equal(six.source.T == 2)
    assert six.target_padding_mask.equal(six.target.T == 2)


def test_predict_batches_hold_only_the_decoders_start():
    batch = only_batch("predict")
    assert (batch.target_ids.tolist(), batch.labels.tolist()) == ([[0], [0]], [[_], [_]])


def test_filler_rows_have_no_labels_and_one_visible_cell():
    batch = only_batch(rows_multiple_of=4)
    assert batch.indices.tolist() == [0, 1, -1, -1]
    assert (batch.labels[2:] == -100).all()
    assert batch.source_lengths[2:].tolist() == batch.target_lengths[2:].tolist() == [1, 1]


def test_decoder_only_rows():
    batch = only_batch(layout="decoder_only")
    assert batch.target_ids.tolist() == [[0, 4, 4, 5, 1, 6, 1], [0, 5, 1, 6, 7, 1, 2]]
    assert batch.labels.tolist() == [[_, _, _, _, 6, 1, _], [_, _, 6, 7, 1, _, _]]
    assert batch.target_padding_mask.tolist() == [[F] * 7, [F] * 6 + [T]]
    assert batch.causal_mask[:2, :3].tolist() == [[F, T, T], [F, F, T]]
    assert batch.hf_inputs()["labels"].tolist() == [[_] * 5 + [6, 1], [_, _, _, 6, 7, 1, _]]
    everything = only_batch(layout="decoder_only", loss_on="all")
    assert everything.labels.tolist() == [[4, 4, 5, 1, 6, 1, _], [5, 1, 6, 7, 1, _, _]]
    assert (batch.loss_scale, everything.loss_scale) == (1 / 5, 1 / 11)
    with pytest.raises(SeqdmError, match="no prompts"):
        batch.hf_inputs(generate=True)


@pytest.mark.parametrize("split", ["val", "predict"])
def test_prompts_are_padded_on_the_left(split):
    inputs = only_batch(split, layout="decoder_only").hf_inputs(generate=True)
    assert inputs["input_ids"].tolist() == [[0, 4, 4, 5, 1], [2, 2, 0, 5, 1]]
    assert inputs["attention_mask"].tolist() == [[1] * 5, [0, 0, 1, 1, 1]]


def test_one_sided_characters_for_a_language_model():
    Path("text.txt").write_text("aaabbc\nab\n")
    module = TranslationDataModule(
        target_lang="en",
        train="text.txt",
        predict="text.txt",
        tokenization={"kind": "char", "add_bos": False},
        filters={"max_length": 5, "truncate": True},
        batching={"layout": "decoder_only", "shuffle": False},
    )
    [batch], [prompts] = module.train_dataloader(), module.predict_dataloader()
    assert batch.target_ids.tolist() == [[7, 7, 7, 8, 1], [7, 8, 1, 4, 4]]
    assert batch.labels.tolist() == [[7, 7, 8, 1, _], [8, 1, _, _, _]]
    assert prompts.source_ids.tolist() == [[4, 4, 4, 4, 7, 8], [7, 7, 7, 8, 8, 9]]


def test_tags_and_both_directions_in_one_batch():
    write_pairs("train", PAIRS[1:])
    corpora = [
        Corpus("train", tag="<2en>"),
        Corpus("train", source_lang="en", target_lang="de", tag="<2de>"),
    ]
    module = make_module(corpora, val=corpora, tokenization=WORDS)
    [batch] = module.train_dataloader()
    assert batch.corpus_ids.tolist() == [0, 1]
    assert batch.source_ids[:, 1].tolist() == [5, 4]
    assert module.decode(batch.source_ids) == ["b", "x y"]
    assert module.decode(batch.labels) == ["x y", "b"]
    assert list(module.val_dataloader()) == ["de-en", "en-de"]


def test_what_a_user_sets_on_a_batch_moves_with_it():
    batch = only_batch()
    batch.weights, batch.more = torch.ones(2), {"mask": [torch.ones(2)], "name": "kept"}
    moved = batch.to("meta")
    assert {moved.weights.is_meta, moved.more["mask"][0].is_meta, moved.labels.is_meta} == {True}
    assert moved.more["name"] == "kept" and not batch.weights.is_meta


@pytest.mark.parametrize("layout", ["encoder_decoder", "decoder_only"])
@pytest.mark.parametrize("pairs", [[("a", "x")] * 2, PAIRS], ids=["one length", "padded"])
def test_python_work_for_a_batch_does_not_grow_with_its_rows(layout, pairs):
    def lines_run(rows):
        batching = {"max_pairs": rows, "layout": layout, "shuffle": False}
        batches = iter(make_module(tokenization=WORDS, batching=batching).train_dataloader())
        next(batches)
        events = []

        def trace(*event):
            events.append(event[1])
            return trace

        sys.settrace(trace)
        batch = next(batches)
        sys.settrace(None)
        assert len(batch) == rows
        assert batch.target_padding_mask.any() == (pairs is PAIRS)
        return len(events)

    write_pairs("train", pairs * 1000)
    assert lines_run(128) == lines_run(8)


@pytest.mark.parametrize("layout", ["encoder_decoder", "decoder_only"])
@pytest.mark.parametrize("tags", [(None, None, None), ("<2a>", None, "<2c>")])
def test_every_row_of_mixed_corpora_holds_its_own_pair(layout, tags):
    """Over more batches than are gathered at once."""
    corpora = [random_pairs(300, seed) for seed in range(3)]
    train = [
        Corpus(write_pairs(f"c{corpus_id}", corpora[corpus_id]), tag=tag)
        for corpus_id, tag in enumerate(tags)
    ]
    module = make_module(train, batching={"max_tokens": 90, "layout": layout})
    tag_ids = [
        [prepared(module).vocabulary.token_id(tag, "source", "")] if tag else [] for tag in tags
    ]
    batches, bos, eos = list(module.train_dataloader()), module.bos_id, module.eos_id
    assert len(batches) > 100
    for batch in batches:
        for row, (corpus_id, index) in enumerate(zip(batch.corpus_ids, batch.indices, strict=True)):
            source, target = module.encode(corpora[corpus_id][index])
            source = [bos, *tag_ids[corpus_id], *source, eos]
            wanted = (
                [[], [*source, *target, eos]] if batch.decoder_only else [source, [bos, *target]]
            )
            assert batch.source_ids[row][~batch.source_padding_mask[row]].tolist() == wanted[0]
            assert batch.target_ids[row][~batch.target_padding_mask[row]].tolist() == wanted[1]
            assert batch.labels[row][batch.labels[row] != -100].tolist() == [*target, eos]


@pytest.mark.parametrize("layout", ["encoder_decoder", "decoder_only"])
def test_a_batch_gives_its_scaled_loss_and_each_rows(layout):
    batching = {"layout": layout, "rows_multiple_of": 8, "max_tokens": 800}
    module = module_of(random_pairs(5), batching=batching)
    [batch] = module.loader()
    logits = torch.randn(*batch.labels.shape, module.vocab_size, dtype=torch.float64)
    for smoothing in (0.0, 0.1):
        mean = cross_entropy(logits.mT, batch.labels, label_smoothing=smoothing)
        assert batch.loss(logits, smoothing).item() == pytest.approx(mean.item(), abs=1e-12)
    rows = zip(logits, batch.labels, strict=True)
    expected = [cross_entropy(*row, reduction="sum").item() for row in rows]
    assert batch.row_losses(logits).tolist() == pytest.approx(expected) and expected[5:] == [0] * 3
    large = (logits * 1000).half()
    assert batch.loss(large).dtype == torch.float32 and batch.loss(large).isfinite()
    with pytest.raises(SeqdmError, match=r"shape \(8, \d+, vocabulary\)"):
        batch.loss(logits[:, :-1])


def test_collate_refuses_what_it_would_ignore_or_spell_otherwise():
    table = pa.table({"de": ["a"], "en": ["x"], "level": [0.5]})
    module = make_module(Corpus(table, prompt="{level} {source}"))
    assert module.decode(module.collate([{"source": "a", "level": 0.5}]).source_ids) == ["0.5 a"]
    with pytest.raises(SeqdmError, match="Give the string that training had"):
        module.collate([{"source": "a", "level": 5.0}])
    with pytest.raises(SeqdmError, match=r"collate\(\.\.\., target_lang="):
        module.collate([{"source": "a", "level": 1, "target_lang": "fr"}])


def test_a_prompt_that_is_padded_with_eos_decodes():
    options = {"tokenization": {"pretrained": SMOL}, "batching": {"layout": "decoder_only"}}
    module = make_module(None, **options)
    texts = ["Ja", "Ein viel längerer Satz"]
    assert module.decode(module.collate(texts).source_ids, side="source") == texts


def test_too_few_logits_are_explained():
    batch = next(iter(module_of(random_pairs(20)).loader()))
    with pytest.raises(SeqdmError, match=r"only 5 columns.*dm\.vocab_size"):
        batch.loss(torch.zeros(*batch.labels.shape, 5))
