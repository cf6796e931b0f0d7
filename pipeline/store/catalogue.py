"""Choosing among a store's sets of features."""

from collections.abc import Collection, Mapping

from naopipe.annotations.errors import InputError
from naopipe.pipeline.store.kinds import FEATURES, VIEWS
from naopipe.pipeline.store.manifests import Manifest
from naopipe.pipeline.store.root import Store


def open_extraction(
    store: Store,
    name: str | None = None,
    gap_seconds: float | None = None,
    kinds: Collection[str] = (FEATURES,),
    *,
    labelled: bool = False,
) -> Manifest:
    """The store's extraction or import that has one of these kinds. `name` is its name, or a part that only it has.

    Of several, those that hold no video are passed over, and so are EK-100's with another gap than its labels'.
    For `labelled` work, so are those that were made without annotations.
    """
    store.require()
    names = _feature_jobs(store)
    everything = [Manifest.load(store, each) for each in ([name] if name and name in names else names)]
    offered = [each for each in everything if any(kind in each.products for kind in kinds)]
    if not offered:
        wanted = "clips of annotated samples" if FEATURES in kinds else "sliding windows"
        raise InputError(f"{store.path} holds no features of {wanted}. Run `naopipe extract-features` for them first.")
    fitting = named = [each for each in offered if (name or "") in each.name]
    if len(named) > 1:
        stored = [each for each in named if any(standing.entries for standing in each.standings().values())]
        stored = [each for each in stored if each.splits or not labelled]
        fitting = [
            each for each in stored if gap_seconds in (None, each.gap_seconds) or each.table.dataset != "ek100"
        ] or named
    if len(fitting) != 1:
        problem = f"{len(fitting)} sets of features" + (f" named like {name!r}" if name else "")
        choices = "".join(f"\n  {each.name}: {each.description}" for each in fitting or offered)
        raise InputError(f"{store.path} holds {problem}. Choose one with --features:{choices}")
    return fitting[0]


def find_extraction(store: Store, products: Mapping[str, str], split: str) -> Manifest:
    """The one that has these products, whatever its views, and if there is a choice, this split."""
    wanted = {name for kind, name in products.items() if kind != VIEWS}
    manifests = (Manifest.load(store, name) for name in _feature_jobs(store))
    fitting = [each for each in manifests if wanted == {name for kind, name in each.products.items() if kind != VIEWS}]
    if not fitting:
        raise InputError(
            f"{store.path} does not hold the run's features, {' and '.join(sorted(wanted))}. Check --store."
        )
    return max(fitting, key=lambda each: (split in each.splits, each.products == products))


def _feature_jobs(store: Store) -> list[str]:
    return [name for name in Manifest.names(store) if not name.startswith("curate")]
