"""What the `seqdm` command does."""

import json
from argparse import Namespace
from datetime import datetime
from itertools import islice
from pathlib import Path

from seqdm.config import read_config
from seqdm.errors import SeqdmError
from seqdm.pipeline import Pipeline
from seqdm.prepared.cache import MANIFEST, Cache, read_record
from seqdm.report.build import build_report, dropped_lines
from seqdm.report.html import render_html
from seqdm.report.summary import summarize
from seqdm.report.tables import Table, visible
from seqdm.report.text import render_batch, render_table
from seqdm.settings import SPLITS

_SHORT_KEY = 12


def run(args: Namespace, flags: dict[str, str | None], overrides: list[str]) -> None:
    if args.command == "cache":
        cache = Cache(args.cache_dir)
        return _list(cache) if args.action == "list" else _remove(cache, args.keys, args.all)
    settings, accumulation = read_config(args.config, flags, overrides)
    pipeline = Pipeline(settings)
    if not any(map(pipeline.has, SPLITS)):
        raise SeqdmError("There is no split to work on. Give --train, or a config that has one.")
    if args.command == "prepare":
        _prepare(pipeline)
    elif args.command == "inspect":
        _inspect(pipeline, args, accumulation if args.accumulation is None else args.accumulation)
    else:
        _show(pipeline, args)


def _prepare(pipeline: Pipeline) -> None:
    pipeline.prepare()
    lines = summarize(pipeline.train) if pipeline.has("train") else []
    for split in filter(pipeline.has, SPLITS[1:]):
        lines += [
            f"{split} {member.request.name}: {len(member.part.store):,} pairs"
            for member in pipeline.members(split)
        ]
    print(*map(visible, [*lines, f"Prepared in {pipeline.cache.folder}"]), sep="\n")


def _inspect(pipeline: Pipeline, args: Namespace, accumulation: int) -> None:
    report = build_report(pipeline, args.world_size, accumulation)
    if args.html:
        Path(args.html).write_text(render_html(report), encoding="utf-8")
    if args.drops:
        with Path(args.drops).open("w", encoding="utf-8") as out:
            for member in pipeline.train.members:
                for file, line, reason in dropped_lines(member):
                    print(json.dumps({"file": file, "line": line, "reason": reason}), file=out)
    print(json.dumps(report) if args.json else report)


def _show(pipeline: Pipeline, args: Namespace) -> None:
    for split in [pipeline.train] if args.split == "train" else pipeline.evaluation(args.split):
        planner, collator = split.planner(1), split.collator()
        jobs = planner.plan(args.epoch).jobs(0, 1, planner.accumulation(1))
        for number, job in enumerate(islice(jobs, args.batches)):
            print(render_batch(collator[job], pipeline.vocabulary, number, args.rows))


def _list(cache: Cache) -> None:
    rows = []
    for folder in cache.folders():
        try:
            about = (read_record(folder / MANIFEST) or {}).get("about", "unfinished or damaged")
        except SeqdmError:
            about = "unreadable, or from a newer seqdm"
        size = sum(path.stat().st_size for path in folder.iterdir())
        written = f"{datetime.fromtimestamp(folder.stat().st_mtime):%Y-%m-%d %H:%M}"
        key = folder.name[:_SHORT_KEY]
        rows.append([key, folder.parent.name, visible(about), written, f"{size / 1e6:,.1f}"])
    table = Table(visible(str(cache.folder)), ["key", "kind", "content", "written", "MB"], rows, 4)
    print(render_table(table) if rows else f"{table.title} holds no prepared data.")


def _remove(cache: Cache, keys: list[str], everything: bool) -> None:
    if bool(keys) == everything:
        raise SeqdmError("Give either keys from `seqdm cache list`, or --all.")
    folders = cache.folders()
    for key in keys:
        matching = {folder.stem for folder in folders if key and folder.name.startswith(key)}
        if len(matching) != 1:
            raise SeqdmError(
                f"{key!r} matches {len(matching)} entries in {cache.folder}, so nothing was "
                "removed. Take a key from `seqdm cache list`."
            )
    for folder in folders:
        if everything or folder.name.startswith(tuple(keys)):
            cache.remove(folder)
            print(f"Removed {folder.parent.name}/{folder.name}")
    if everything:
        cache.forget()
