"""The commands that work on a module's data."""

import json
from argparse import Namespace
from itertools import islice
from pathlib import Path
from typing import Any

from seqdm.cli import ranks
from seqdm.cli.config import read_config
from seqdm.datamodule import factory_of
from seqdm.errors import SeqdmError
from seqdm.planning.dealing import Dealer
from seqdm.prepared.settings import SPLITS
from seqdm.report.build import build_report, dropped_lines
from seqdm.report.html import render_html
from seqdm.report.summary import summarize
from seqdm.report.tables import visible
from seqdm.report.text import render_batch
from seqdm.serving.factory import LoaderFactory
from seqdm.serving.parts import parts


def run(args: Namespace, flags: list[str]) -> None:
    factory, accumulation = _open(args, flags)
    if args.command == "show":
        return _show(factory, args)
    factory.prepare(SPLITS, warn=args.command == "prepare")
    if args.command == "prepare":
        return _summarize(factory)
    _inspect(factory, args, accumulation if args.accumulation is None else args.accumulation)


def prepare_on_ranks(args: Namespace, flags: list[str]) -> None:
    made = []

    def describe() -> dict[str, Any]:
        made.append(_open(args, flags)[0])
        return {name: repr(value) for name, value in vars(made[0].settings).items()}

    with ranks.joined() as place:
        place.agree(describe)
        if place.rank:
            return ranks.assist(place.rank)
        with ranks.Leader(place.world_size) as leader:
            made[0].prepare(SPLITS, spread=leader.spread)
    _summarize(made[0])


def _open(args: Namespace, flags: list[str]) -> tuple[LoaderFactory, int]:
    module, accumulation = read_config(args.config, flags)
    factory = factory_of(module)
    if not any(map(factory.settings.has, SPLITS)):
        raise SeqdmError("There is no split to work on. Give --train, or a config that has one.")
    return factory, accumulation


def _summarize(factory: LoaderFactory) -> None:
    data, has = factory.data, factory.settings.has
    lines = summarize(factory.train) if has("train") else []
    for split in filter(has, SPLITS[1:]):
        lines += [f"{split} {corpus.name}: {len(corpus):,} pairs" for corpus in data.corpora(split)]
    print(*map(visible, [*lines, f"Prepared in {data.cache.folder}"]), sep="\n")


def _inspect(factory: LoaderFactory, args: Namespace, accumulation: int) -> None:
    report = build_report(factory, args.world_size, accumulation)
    if args.html:
        Path(args.html).write_text(render_html(report), encoding="utf-8")
    if args.drops:
        with Path(args.drops).open("w", encoding="utf-8") as out:
            for corpus in factory.train.corpora:
                for file, line, reason in dropped_lines(corpus):
                    print(json.dumps({"file": file, "line": line, "reason": reason}), file=out)
    print(json.dumps(report) if args.json else report)


def _show(factory: LoaderFactory, args: Namespace) -> None:
    for split in factory.splits(args.split):
        planner = split.planner(1)
        batches = (
            fields
            for part in parts(split, planner, args.epoch)
            for fields in part.collator.collate(
                Dealer(part.plan, 1, planner.accumulation(1)).specs(0)
            )
        )
        for number, fields in enumerate(islice(batches, args.batches)):
            print(render_batch(fields, split.vocabulary, number, args.rows))
