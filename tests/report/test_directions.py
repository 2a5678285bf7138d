"""Many corpora are shown as one table, with a row for each direction."""

import json
import re
from pathlib import Path

from seqdm import Corpus, TranslationDataModule
from seqdm.cli import main
from tests.support import random_pairs, write_pairs

LANGS = [*(f"l{number}" for number in range(7)), "<i>"]


def arguments():
    splits = {"train": [], "val": [], "test": []}
    for seed, (split, corpora) in enumerate(splits.items()):
        for number, lang in enumerate(LANGS):
            pairs = [(f"{split} {a}", f"{split} {b}") for a, b in random_pairs(20, seed)]
            if (split, lang) == ("train", "l5"):
                pairs[3] = "kan", ""
            prefix = write_pairs(f"{split}{number}", pairs)
            corpora.append(
                {"source": f"{prefix}.de", "target": f"{prefix}.en", "target_lang": lang}
            )
    return splits | {"source_lang": "src", "corpus_defaults": {"tag": "<2{target_lang}>"}}


def test_each_direction_has_one_row_and_the_worst_is_first(capsys):
    Path("data.yaml").write_text(json.dumps({"data": arguments()}))
    main(["inspect", "-c", "data.yaml", "--html", "page.html"])
    rows = re.findall(r"^src → (\S+) +(\d+) +(\d+) +(\d+) ", capsys.readouterr().out, re.M)
    assert rows[0] == ("l5", "19", "20", "20")
    assert sorted(row[0] for row in rows) == sorted(LANGS)
    page = Path("page.html").read_text("utf-8")
    assert page.count("src → ") == len(LANGS) and "src → &lt;i&gt;" in page
    assert "<i>" not in page and "Lengths in" not in page


def test_held_out_pairs_do_not_count_as_dropped():
    write_pairs("train", [(f"kan {n}", f"KAN {n}") for n in range(40)])
    train = Corpus("train", both_directions=True)
    dm = TranslationDataModule(train=train, source_lang="de", target_lang="en", val_share=0.25)
    assert re.search(r"^de → en +30 +10 +50.00% +\d+$", str(dm.report()), re.M)
