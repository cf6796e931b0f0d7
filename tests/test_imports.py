import graphlib

import grimp

PACKAGES = [f"naopipe.{name}" for name in ("annotations", "pipeline", "model", "flows", "cli")]


def test_no_files_import_each_other_even_in_a_circle_of_several_or_only_for_types():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # raises CycleError, which names the files
    assert order.index("naopipe.annotations.errors") < order.index("naopipe.cli.main")
