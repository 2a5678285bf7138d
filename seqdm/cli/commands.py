"""The commands that work on a module's data."""

import json
from argparse import Namespace
from dataclasses import fields
from itertools import islice
from pathlib import Path
from typing import Any

from seqdm.cli import torchrun
from seqdm.cli.config import Hardware, read_config
from seqdm.datamodule import factory_of
from seqdm.errors import MOST_LISTED, SeqdmError
from seqdm.options.settings import SPLITS
from seqdm.options.validation import check_count
from seqdm.plan.dealing import Dealer
from seqdm.report.build import build_report, dropped_lines
from seqdm.report.html import render_html
from seqdm.report.plain_text import render_batch
from seqdm.report.summary import summarize
from seqdm.report.tables import visible
from seqdm.report.updates import render_update
from seqdm.serve.epoch import Epochs
from seqdm.serving.factory import LoaderFactory


def run(args: Namespace, flags: list[str]) -> None:
    factory, hardware = _open(args, flags)
    if args.command == "show":
        return (
            _show(factory, args) if args.update is None else _show_update(factory, args, hardware)
        )
    factory.prepare(SPLITS, warns=args.command == "prepare")
    if args.command == "prepare":
        return _summarize(factory)
    _inspect(
        factory, args, hardware.accumulation if args.accumulation is None else args.accumulation
    )


def prepare_on_ranks(args: Namespace, flags: list[str]) -> None:
    def describe(factory: LoaderFactory) -> dict[str, Any]:
        return {
            one.name: repr(getattr(factory.settings, one.name)) for one in fields(factory.settings)
        }

    with torchrun.joined() as place:
        factory = place.agree(lambda: _open(args, flags)[0], describe)
        if place.index:
            return torchrun.assist(place.index)
        with torchrun.Leader(place.world_size) as leader:
            factory.prepare(SPLITS, map_shards=leader.map_shards)
    _summarize(factory)


def _open(args: Namespace, flags: list[str]) -> tuple[LoaderFactory, Hardware]:
    module, hardware = read_config(args.config, flags)
    factory = factory_of(module)
    if not any(map(factory.settings.has, SPLITS)):
        raise SeqdmError("There is no split to work on. Give --train, or a config that has one.")
    return factory, hardware


def _summarize(factory: LoaderFactory) -> None:
    data, has = factory.data, factory.settings.has
    lines = summarize(factory.train) if has("train") else []
    for split in filter(has, SPLITS[1:]):
        sizes = {corpus.name: len(corpus) for corpus in data.corpora(split)}
        if len(sizes) > MOST_LISTED:
            sizes = {f"({len(sizes):,} corpora)": sum(sizes.values())}
        lines += [f"{split} {name}: {size:,} pairs" for name, size in sizes.items()]
    print(*map(visible, [*lines, f"Prepared in {data.cache.folder}"]), sep="\n")


def _inspect(factory: LoaderFactory, args: Namespace, accumulation: int) -> None:
    report = build_report(factory, args.world_size, accumulation)
    if args.html:
        Path(args.html).write_text(render_html(report), encoding="utf-8")
    if args.drops:
        with Path(args.drops).open("w", encoding="utf-8") as out:
            for corpus in factory.train.corpora:
                named = {"corpus": corpus.name} if len(factory.train.corpora) > 1 else {}
                for file, line, reason in dropped_lines(corpus):
                    drop = {"file": file, "line": line, "reason": reason}
                    print(json.dumps(drop | named), file=out)
    print(json.dumps(report) if args.json else report)


def _show_update(factory: LoaderFactory, args: Namespace, hardware: Hardware) -> None:
    if args.split != "train":
        raise SeqdmError("Only training has updates. Leave out --split or --update.")
    slots = 1
    if not factory.settings.batching.tokens_per_update:
        devices = check_count("world_size", args.world_size or hardware.devices, 1)
        accumulation = check_count("accumulation", args.accumulation or hardware.accumulation, 1)
        slots = devices * accumulation
        print(
            f"Without tokens_per_update, updates depend on the hardware. This is for --world_size "
            f"{devices} --accumulation {accumulation}."
        )
    print(render_update(factory.train, slots, args.epoch, args.update))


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
