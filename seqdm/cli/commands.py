"""The commands that work on a module's data."""

import json
from argparse import Namespace
from dataclasses import fields
from itertools import islice
from pathlib import Path
from typing import Any

from seqdm.cli import torchrun
from seqdm.cli.config import read_config
from seqdm.datamodule import factory_of
from seqdm.errors import SeqdmError
from seqdm.planning.dealing import Dealer
from seqdm.report.build import build_report, dropped_lines
from seqdm.report.html import render_html
from seqdm.report.plain_text import render_batch
from seqdm.report.summary import summarize
from seqdm.report.tables import visible
from seqdm.serving.epoch import Epochs
from seqdm.serving.factory import LoaderFactory
from seqdm.settings import SPLITS


def run(args: Namespace, flags: list[str]) -> None:
    factory, accumulation = _open(args, flags)
    if args.command == "show":
        return _show(factory, args)
    factory.prepare(SPLITS, warns=args.command == "prepare")
    if args.command == "prepare":
        return _summarize(factory)
    _inspect(factory, args, accumulation if args.accumulation is None else args.accumulation)


def prepare_on_ranks(args: Namespace, flags: list[str]) -> None:
    def describe(factory: LoaderFactory) -> dict[str, Any]:
        return {
            one.name: repr(getattr(factory.settings, one.name)) for one in fields(factory.settings)
        }

    with torchrun.joined() as place:
        factory = place.agree(lambda: _open(args, flags)[0], describe)
        if place.rank:
            return torchrun.assist(place.rank)
        with torchrun.Leader(place.world_size) as leader:
            factory.prepare(SPLITS, spread=leader.spread)
    _summarize(factory)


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
            batch
            for window in Epochs(split, planner).windows(args.epoch)
            for batch in split.collator.collate(
                window.rows, Dealer(window.plan, 1, planner.accumulation(1)).specs(0)
            )
        )
        for number, batch in enumerate(islice(batches, args.batches)):
            print(render_batch(batch, split.vocabulary, number, args.rows))
