"""One language has one spelling in tags and prompts."""

import pytest

from seqdm import Corpus, SeqdmError, TranslationDataModule
from seqdm.options.languages import standard_tag
from tests.support import random_pairs, write_pairs


def module(langs, **defaults):
    train = []
    for seed, lang in enumerate(langs):
        prefix = write_pairs(f"train{seed}", random_pairs(20, seed), ["en", lang])
        train.append(Corpus(prefix, target_lang=lang))
    return TranslationDataModule(train=train, source_lang="en", corpus_defaults=defaults)


@pytest.mark.parametrize("langs", [("de", "deu_Latn"), ("de", "German"), ("pt-BR", "por_BR")])
def test_two_spellings_stop(langs):
    with pytest.raises(SeqdmError, match=f"{langs[1]!r} for the language that training spells"):
        module(langs, tag="<2{target_lang}>").prepare_data()
    module(langs, prompt="Into {target_language}: {source}").prepare_data()


def test_scripts_and_regions_are_other_languages():
    langs = ["zho-CN", "zho-TW", "pt", "pt-BR", "pt-PT", "srp-Latn", "srp-Cyrl"]
    module(langs, tag="<2{target_lang}>").prepare_data()


def test_ntrex_has_a_hundred_languages(public_data):
    names = [path.suffixes[0][1:] for path in (public_data / "ntrex100").glob("news.*")]
    assert len(set(map(standard_tag, names))) == 100


def test_collate_spells_as_training_did_also_from_an_export():
    prompt = {"prompt": "{target_lang}: {source}"}
    module(["de", "fr"], **prompt).save_tokenizer("saved")
    dm = TranslationDataModule(tokenization={"pretrained": "saved"}, corpus_defaults=prompt)
    dm.collate(["kan"], source_lang="eng", target_lang="de")
    with pytest.raises(SeqdmError, match="'deu' for the language that training spells 'de'"):
        dm.collate(["kan"], source_lang="en", target_lang="deu")
