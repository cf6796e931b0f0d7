"""Choosing among a store's sets of features."""

import re
from collections.abc import Callable, Collection, Mapping

from naopipe.annotations.errors import InputError
from naopipe.pipeline.store.kinds import FEATURES, VIEWS
from naopipe.pipeline.store.manifests import Manifest
from naopipe.pipeline.store.root import Store


def choose_features(
    store: Store,
    name: str | None = None,
    kinds: Collection[str] = (FEATURES,),
    fits: Callable[[Manifest], bool] = lambda _: True,
) -> Manifest:
    """The store's extraction or import that has one of these `kinds` of product.

    `name` is a job's name, an import's, or a part that only one job's name has. Where several are left, those that
    hold no video are passed over, and so are those for which `fits` is false.
    """
    store.require()
    jobs = [
        job for job in Manifest.names(store) if not set(kinds).isdisjoint(Manifest.product_names(store, job) or kinds)
    ]
    if not jobs:
        wanted = "clips of annotated samples" if FEATURES in kinds else "sliding windows"
        raise InputError(f"{store.path} holds no features of {wanted}. Run `naopipe extract-features` for them first.")
    exact = [job for job in jobs if name and re.fullmatch(rf"{re.escape(name)}|import-{re.escape(name)}-\w{{6}}", job)]
    fitting = named = [Manifest.load(store, job) for job in exact or jobs if (name or "") in job]
    if len(named) > 1:
        fitting = [
            each for each in named if fits(each) and any(own.entries for own in each.statuses().values())
        ] or named
    if len(fitting) != 1:
        problem = f"{len(fitting)} sets of features" + (f" named like {name!r}" if name else "")
        offered = fitting or [Manifest.load(store, job) for job in jobs]
        choices = "".join(f"\n  {each.name}: {each.description}" for each in offered)
        raise InputError(f"{store.path} holds {problem}. Choose one with --features:{choices}")
    return fitting[0]


def jobs_with(store: Store, products: Mapping[str, str]) -> list[Manifest]:
    """The jobs that have these products, whatever their views. Those with the same views come first."""

    def without_views(names: Mapping[str, str]) -> dict[str, str]:
        return {kind: name for kind, name in names.items() if kind != VIEWS}

    own = {job: Manifest.product_names(store, job) or {} for job in Manifest.names(store)}
    jobs = [job for job, names in own.items() if without_views(names) == without_views(products)]
    if not jobs:
        names = " and ".join(without_views(products).values())
        raise InputError(f"{store.path} does not hold the run's features, {names}. Check --store.")
    return [Manifest.load(store, job) for job in sorted(jobs, key=lambda job: own[job] != products)]
