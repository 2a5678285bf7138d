import json
from html.parser import HTMLParser

import numpy as np
import pytest

from seqdm.report.render import render_html
from tests.support import (
    dropped_lines,
    make_module,
    module_of,
    random_pairs,
    train_report,
    write_pairs,
)

HOSTILE = "<script>alert(1)</script> \x1b[31mred\x9b \u202e"


def test_statistics_merged_over_shards_equal_a_direct_computation(small_shards):
    pairs = random_pairs(500, longest=25)
    module = module_of(
        pairs, tokenization={"kind": "word", "vocab_size": 40}, filters={"max_length": 26}
    )
    report = train_report(module)
    rows = [(module.encode([source])[0], module.encode([target])[0]) for source, target in pairs]
    kept = [row for row in rows if len(row[0]) <= 24 and len(row[1]) <= 25]
    source, target = (np.array([len(row[side]) + 2 - side for row in kept]) for side in (0, 1))
    assert (report["read"], report["kept"]) == (500, len(kept))
    for side, (name, lengths) in enumerate({"source": source, "target": target}.items()):
        assert report[name] == {
            "lang": ("de", "en")[side],
            "tokens": lengths.sum(),
            "unknown": sum(row[side].count(3) for row in kept),
            "longest": lengths.max(),
            "vocab_size": 40,
            "histogram": np.bincount(lengths).tolist(),
        }
    ratio, left = target / source, np.ones(len(kept), bool)
    assert report["length_ratio"] == pytest.approx({"mean": ratio.mean(), "std": ratio.std()})
    for bucket in report["buckets"]:
        inside = left & (source <= bucket["source"]) & (target <= bucket["target"])
        left &= ~inside
        assert bucket["pairs"] == inside.sum()
        assert bucket["mean_target_length"] == pytest.approx(target[inside].mean())
        moments = {"mean": ratio[inside].mean(), "std": ratio[inside].std()}
        assert bucket["length_ratio"] == pytest.approx(moments)
    assert not left.any()
    assert np.sum(report["heat_map"]["counts"]) == len(kept)


@pytest.mark.parametrize("extra", [{}, {"bucket_width": 8}, {"layout": "decoder_only"}])
def test_the_plan_describes_the_batches_served(extra):
    batching = {"max_tokens": 200, "tokens_per_update": 500, "rows_multiple_of": 2, **extra}
    module = module_of(random_pairs(300), batching=batching)
    plan, batches = json.loads(json.dumps(module.report()))["plan"], list(module.train_dataloader())
    shapes = [(len(b), b.source_ids.size(1), b.target_ids.size(1)) for b in batches]
    assert plan["updates_per_epoch"] * plan["accumulation"] == len(batches)
    listed = {
        (item["rows"], item["source"], item["target"]): item["batches"] for item in plan["shapes"]
    }
    assert listed == {shape: shapes.count(shape) for shape in shapes}
    labels = sum(batch.num_labels for batch in batches)
    assert plan["tokens_per_update"]["mean"] == pytest.approx(labels / plan["updates_per_epoch"])
    assert plan["budget_fill"] == pytest.approx(
        np.mean([b * max(s, t) for b, s, t in shapes]) / 200
    )
    assert module.report(world_size=64)["plan"]["updates_per_epoch"] == plan["updates_per_epoch"]


def test_opennmt10k_names_its_one_empty_line(public_data, public_cache):
    import gzip

    lines = gzip.decompress((public_data / "opennmt10k/train.en.gz").read_bytes()).split(b"\n")
    options = {"tokenization": {"vocab_size": 8000}, "cache_dir": public_cache}
    module = make_module(public_data / "opennmt10k/train", **options)
    assert dropped_lines(module) == {"empty": [lines.index(b"") + 1]}


def test_corpus_text_stays_text_in_the_page_and_the_terminal():
    report = module_of([*random_pairs(1200), (HOSTILE, "")]).report()
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(render_html(report))
    assert r"<script>alert(1)</script> \x1b[31mred\x9b \u202e" in texts
    assert not [tag for tag, given in tags if tag == "script" or {"src", "href"} & set(given)]
    assert [tag for tag, _ in tags].count("svg") == 6
    assert r"\x1b[31mred" in str(report)
    assert not set(str(report)) & set("\x1b\x9b\u202e")


def test_the_spread_over_updates_is_that_of_the_updates_served():
    corpora = ["train", {"data": write_pairs("long", random_pairs(80, 1, 30)), "name": "long"}]
    batching = {"max_tokens": 200, "tokens_per_update": 500}
    write_pairs("train", random_pairs(300))
    module, tokens = make_module(corpora, batching=batching), []
    for update in module.loader().updates():
        owners = [batch.corpus_ids.repeat_interleave(batch.target_lengths) for batch in update]
        tokens.append(np.bincount(np.concatenate(owners), minlength=2))
    totals = np.sum(tokens, axis=1)

    def spread(values):
        return {"mean": values.mean(), "std": values.std(), "min": min(values), "max": max(values)}

    report = module.report(world_size=3)
    assert report["plan"]["tokens_per_update"] == pytest.approx(spread(totals))
    shares = spread(np.array(tokens)[:, 1] / totals)
    assert report["plan"]["corpus_shares"][1] == pytest.approx(shares | {"name": "long"})
    assert f"{shares['mean']:.1%} ± {shares['std']:.1%}" in str(report)
