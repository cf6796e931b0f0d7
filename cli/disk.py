"""What takes up a store's disk, and the command that frees it."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from naopipe.cli import options

if TYPE_CHECKING:
    from naopipe.pipeline.store.usage import Usage


def prune(
    store: options.Store,
    jobs: Annotated[
        list[str] | None, Option("--job", help="Give up this job, by its name in `status`; repeat for several.")
    ] = None,
    dry_run: options.DryRun = False,
) -> None:
    """Delete what killed commands left, and the products that no job and no run in the store uses."""
    from rich.filesize import decimal

    from naopipe.pipeline.store import pruning

    sizes = pruning.prune(store, jobs or (), dry_run=dry_run)
    for path, size in sizes.items():
        print(f"{decimal(size):>10}  {path}")
    for job in jobs or ():
        print(f"{'Would give up' if dry_run else 'Gave up'} {job}.")
    print(f"{'Would free' if dry_run else 'Freed'} {decimal(sum(sizes.values()))}." if sizes else "Nothing to delete.")


def show(usage: "Usage") -> None:
    from rich.filesize import decimal

    print("Disk")
    for each in usage.products:
        users = ", ".join(each.jobs + each.runs) or ("users unknown" if usage.unreadable else "unused")
        print(f"{decimal(each.bytes):>10}  {each.name}: {each.videos} videos; {users}")
    for name, size in usage.folders.items():
        print(f"{decimal(size):>10}  {name}")
    if usage.leftovers:
        print(f"{decimal(sum(usage.leftovers.values())):>10}  unfinished files of running or killed commands")
    if usage.leftovers or not all(each.is_used for each in usage.products):
        print("`naopipe prune` deletes what is unused or left over.")


def as_json(usage: "Usage") -> dict[str, Any]:
    products = [vars(each) for each in usage.products]
    return {"products": products, "folders": usage.folders, "leftover_bytes": sum(usage.leftovers.values())}


COMMANDS = (prune,)
