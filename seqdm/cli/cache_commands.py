"""`seqdm cache list`, `verify` and `remove`. They need no module, and so no Lightning."""

from argparse import Namespace
from datetime import datetime

from seqdm.errors import SeqdmError, visible
from seqdm.report.render import render_table
from seqdm.report.tables import Table
from seqdm.storage.cache import MANIFEST, Cache, read_record

_SHORT_KEY = 12


def run(args: Namespace) -> None:
    """Run the action that `args` names."""
    cache = Cache(args.cache_dir)
    if args.action == "list":
        _list(cache)
    elif args.action == "verify":
        _verify(cache)
    else:
        _remove(cache, args.keys, args.all)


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


def _verify(cache: Cache) -> None:
    folders = [folder for folder in cache.folders() if not folder.suffix]  # the finished ones
    if damaged := [str(folder) for folder in folders if not cache.verify(folder)]:
        raise SeqdmError(
            f"Damaged: {', '.join(damaged)}. The next run prepares each again from its text, "
            "unless the cache is read-only: then copy it anew."
        )
    print(f"All {len(folders)} entries in {visible(str(cache.folder))} are whole.")


def _remove(cache: Cache, keys: list[str], everything: bool) -> None:
    """Remove the entries whose keys start with these. Nothing goes unless each matches one."""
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
