"""`autoctr draw`: an architecture as text, SVG and DOT, as in the paper's Figure 6."""

from dataclasses import dataclass, replace
from pathlib import Path

from autoctr_cli.config.commands import DrawSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import write_file
from autoctr_cli.model.model import Model
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.columns import Columns, grouping
from autoctr_cli.nn.space.named import find_architecture
from autoctr_cli.report.diagram import Node, as_dot, as_text, graph, model_graphs, search_graph
from autoctr_cli.report.diagram_svg import as_svg
from autoctr_cli.runs.directory import choose_folder, describe, new_run, read_manifest
from autoctr_cli.search.stored import StoredSearch


@dataclass(frozen=True)
class DrawResult:
    """The drawings as text, and where their files are."""

    folder: Path
    texts: dict[str, str]  # by the name of the drawing's files


def draw(settings: DrawSettings) -> DrawResult:
    if (settings.run is None) == (settings.architecture is None):
        raise UserError(
            "Give either run=DIR, a search or a model, or architecture=FILE or a baseline's name."
        )
    folder, graphs = choose_folder(settings.out, "draw"), _graphs(settings)
    with new_run(folder):
        describe(folder, "draw", plain(settings), {})
        for name, nodes in graphs.items():
            write_file(folder / f"{name}.dot", as_dot(nodes))
            write_file(folder / f"{name}.svg", as_svg(nodes))
    return DrawResult(folder, {name: as_text(nodes) for name, nodes in graphs.items()})


def _graphs(settings: DrawSettings) -> dict[str, list[Node]]:
    if settings.run is None:
        architecture = find_architecture(settings.architecture or "")
        sharing = architecture.sharing
        labels = [f"label {n + 1}" for n in range(max(len(sharing.reads), 2) * bool(sharing))]
        return {"architecture": graph(*_without_data(architecture), buildable_types({}), labels)}
    source = Path(settings.run).expanduser()
    if read_manifest(source, "search", "final-fit", "fit")["command"] == "search":
        return {"architecture": search_graph(StoredSearch.read(source))}
    return {f"network-{number}": nodes for number, nodes in enumerate(model_graphs(Model.load(source)))}


def _without_data(architecture: Architecture) -> tuple[Architecture, Columns]:
    """Each column counts as both numeric and categorical, and a group without columns as one column."""
    groups = {group: (group,) for group in architecture.groups_read} | dict(architecture.groups)
    names = tuple(dict.fromkeys(name for members in groups.values() for name in members)) or ("",)
    return replace(architecture, groups=grouping(groups)), Columns(names, names)
