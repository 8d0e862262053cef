"""The layers in pyproject.toml keep packages apart. This does the same for the files within one."""

from graphlib import TopologicalSorter

import grimp


def test_no_files_import_each_other_even_in_a_function_or_for_types():
    graph = grimp.build_graph("confucius", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "confucius.models.replay" in imports["confucius.models.providers"], "one inside a function"
    assert "confucius.host.api.pool" in imports["confucius"], "one under TYPE_CHECKING"
    TopologicalSorter(imports).prepare()  # its error names the cycle
