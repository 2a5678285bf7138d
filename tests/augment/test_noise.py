"""Noise writes what a person typing that language would."""

import ctypes
import ctypes.util
import gzip
import re
import unicodedata

import pyarrow as pa
import pytest
from lightning.pytorch import Trainer

from seqdm import Augmentation, Corpus, SeqdmError, TranslationDataModule
from seqdm.augment import noise
from seqdm.options.languages import code_of
from tests.harness import QUIET, Model
from tests.support import INPUTS, make_module, random_pairs, served, write_pairs


def noisy(data, source_lang, target_lang, **rates):
    if isinstance(data, tuple):
        data = pa.table({source_lang: [data[0]], target_lang: [data[1]]})
    langs = {"source_lang": source_lang, "target_lang": target_lang}
    return list(served(make_module(data, **langs, augmentation=rates)).values())


def test_a_target_changes_only_with_its_source():
    path, (chinese, english) = (
        INPUTS / "caseless.tsv",
        ("今天天气很好", "The weather is good today"),
    )
    assert noisy(path, "zh", "en", upper_case=1) == [(chinese, english)]
    assert noisy(path, "en", "zh", upper_case=1) == [(english.upper(), chinese)]
    for pair, langs in {
        ("قالت قناة bbc ذلك", "said bbc"): "ar",
        ("Already So", "so"): "de",
    }.items():
        assert noisy(pair, langs, "en", title_case=1) == [pair]


def test_each_language_has_its_own_casing():
    turkish = INPUTS / "turkish.tsv"
    assert noisy(turkish, "en", "tr", upper_case=1)[0] == ("A GOOD CITY.", "İYİ BİR ŞEHİR.")
    assert noisy(turkish, "tur_Latn", "en", lower_case=1)[1] == ("ışık.", "light.")  # noqa: RUF001
    assert noisy(INPUTS / "greek.tsv", "en", "el", upper_case=1) == [("GOOD ROAD", "ΚΑΛΟΣ ΔΡΟΜΟΣ")]


VERBATIM = [
    *("https://example.org/aBc?q=Xy", "www.Example.org", "example.org/aBc", "Ann.Lee@example.org"),
    *("@aBc", "%s", "%1$d", "%(nAme)s", "{nAme}", "{{nAme}}", "${nAme}", "$nAme", "%nAme%"),
    *('<a href="aB">', "</b>", "&amp;", "`aB c`", "\\n"),
    *("{n, plural, one {aB} other {cD}}", ":nAme", "[[aB]]", "$(cC)", "/usr/Lib/aB", "C:\\aB\\cD"),
]


@pytest.mark.parametrize("kind", ["upper_case", "lower_case", "title_case", "typos"])
@pytest.mark.filterwarnings("ignore:.*seqdm inspect")
def test_what_a_translation_copies_stays(kind):
    texts = [f"aB {part}, cD" for part in VERBATIM] * 5
    pairs = noisy(pa.table({"en": texts, "de": texts}), "en", "de", **{kind: 1})
    for text, part, (source, target) in zip(texts, VERBATIM * 5, pairs, strict=True):
        assert source != text and f" {part}, " in source and f" {part}, " in target


@pytest.mark.parametrize(
    ("lang", "pair", "expected"),
    [
        ("es", ("Is it far?", "¿Está lejos?"), ("Is it far", "Está lejos")),
        ("es", ("Yes? Go!", "¿Sí? ¡Ve!"), ("Yes? Go", "¿Sí? Ve")),
        ("es", ("You came?", "Viniste."), None),
        ("es", ("...", "..."), None),
        ("fr", ("Why?", "Pourquoi ?"), ("Why", "Pourquoi")),
        ("el", ("Why?", "Γιατί;"), ("Why", "Γιατί")),
        ("de", ("Why?", "Warum;"), None),
        ("my", ("Yes.", "ဟုတ်၊"), None),
        *[
            (lang, ("Yes.", f"x{stop}"), ("Yes", "x"))
            for lang, stop in {"am": "።", "km": "។"}.items()
        ],
        *[
            (lang, ("Yes.", f"x{stop}"), ("Yes", "x"))
            for lang, stop in {"hy": "\u0589", "my": "။"}.items()
        ],
    ],
)
@pytest.mark.filterwarnings("ignore:.*seqdm inspect")
def test_only_marks_of_one_kind_are_dropped(lang, pair, expected):
    assert noisy(pair, "en", lang, drop_end_punctuation=1) == [expected or pair]


class Icu:
    """The system's ICU, whose functions have its version in their names."""

    def __init__(self):
        if not (name := ctypes.util.find_library("icuuc")):
            pytest.skip("ICU is not installed")
        self._library, self._version = ctypes.CDLL(name), re.search(r"\d+", name)[0]

    def case(self, kind, text, lang):
        """Title case is asked for one word, and lowers no letter."""
        status, out = ctypes.c_int(), ctypes.create_string_buffer(8 * len(text) + 8)
        start = self._function("open")
        start.restype = ctypes.c_void_p
        handle = ctypes.c_void_p(start(lang.encode(), 0x320, ctypes.byref(status)))
        data = text.encode()
        self._function(f"utf8To{kind}")(
            handle, out, len(out), data, len(data), ctypes.byref(status)
        )
        self._function("close")(handle)
        assert status.value <= 0
        return unicodedata.normalize("NFC", out.value.decode())

    def _function(self, name):
        return getattr(self._library, f"ucasemap_{name}_{self._version}")


def test_casing_is_icus_in_every_language_that_has_case(public_data):
    icu, compared = Icu(), 0
    for path in sorted(public_data.glob("ntrex100/news.*.gz")):
        text, lang = gzip.decompress(path.read_bytes()).decode(), code_of(path.name.split(".")[1])
        if not noise.has_case(text[:5000]):
            continue
        compared += 1
        text = " ".join(dict.fromkeys(text.split()))  # each word once
        for kind in ("upper", "lower"):
            ours = unicodedata.normalize("NFC", getattr(noise, kind)(text, lang))
            theirs = icu.case(kind.title(), text, lang)
            assert {*zip(ours.split(), theirs.split(), strict=True)} <= {
                (word, word) for word in ours.split()
            }, (lang, kind)
        starts = {word[:2] for word in text.split()}
        assert {one: unicodedata.normalize("NFC", noise.title(one, lang)) for one in starts} == {
            one: icu.case("Title", one, lang) for one in starts
        }, lang
    assert compared > 65


def test_a_corpus_has_its_own_augmentation_through_a_checkpoint():
    prefix = write_pairs("train", random_pairs(20))
    train = [Corpus(prefix, augment=one) for one in (True, False, Augmentation(upper_case=1))]
    module = make_module(train, augmentation={"title_case": 1})
    trainer = Trainer(max_steps=1, **QUIET)
    trainer.fit(Model(), module)
    trainer.save_checkpoint("saved.ckpt")
    again = TranslationDataModule.load_from_checkpoint("saved.ckpt", weights_only=True)
    for batch in again.loader():
        for at, text in zip(batch.corpus_ids, again.decode(batch.source_ids), strict=True):
            assert (str.istitle, str.islower, str.isupper)[at](text)

    train[2] = Corpus(prefix, augment={"upper_case": 1, "subword_dropout": 1e-9})
    other = make_module(train, augmentation={"title_case": 1})
    with pytest.raises(SeqdmError, match="augmented corpora is"):
        Trainer(**QUIET).fit(Model(), other, ckpt_path="saved.ckpt")
    with pytest.raises(SeqdmError, match="Only training is augmented"):
        make_module(val=train[2])
