import pytest

from seqdm import ToyArithmeticDataModule, TranslationDataModule
from seqdm.corpus.number_words import NAME, english, german
from tests.support import served


def test_the_hundred_facts_and_their_ids():
    module = ToyArithmeticDataModule(repeat=3)
    facts = [(f"{i // 10} + {i % 10} =", str(i // 10 + i % 10)) for i in range(100)]
    assert list(served(module).values()) == facts * 3
    assert list(served(module, "val").values()) == facts
    assert module.encode(["3 + 0 = 3", "9 + 9 = 18"]) == [[6, 1, 3, 2, 6], [12, 1, 12, 2, 21]]
    assert (module.eos_id, module.pad_id, module.vocab_size) == (0, 0, 22)


def test_decoder_only_rows_are_padded_with_eos_to_ten():
    module = ToyArithmeticDataModule(batching={"layout": "decoder_only", "shuffle": False})
    [batch] = module.train_dataloader()
    assert batch.target_ids[30].tolist() == [6, 1, 3, 2, 6, 0, 0, 0, 0, 0]
    assert batch.target_ids[99].tolist() == [12, 1, 12, 2, 21, 0, 0, 0, 0, 0]
    assert batch.labels[30].tolist() == [-100] * 3 + [6, 0] + [-100] * 5
    assert batch.target_padding_mask[30].tolist() == [False] * 6 + [True] * 4


@pytest.mark.parametrize("digits", [2, 3])
def test_larger_tasks_validate_on_unseen_problems(digits):
    module = ToyArithmeticDataModule(digits=digits)
    train, val = ({*served(module, split).values()} for split in ("train", "val"))
    assert len(train) > 5000 and len(val) > 200 and not train & val
    for problem, answer in val:
        x, y = problem.replace(" ", "").rstrip("=").split("+")
        assert int(x) + int(y) == int(answer.replace(" ", ""))


def test_number_words():
    assert english(101_021) == "one hundred one thousand twenty-one"
    assert german(101_021) == "ein hundert ein tausend ein und zwanzig"
    assert (german(1), german(701), german(0)) == ("eins", "sieben hundert eins", "null")
    module = TranslationDataModule(
        source_lang="en", target_lang="de", train=NAME, val=NAME, test=NAME
    )
    [train] = module.report()["splits"]["train"]
    assert (train["kept"], train["overlap"]) == (20_000, 0)
