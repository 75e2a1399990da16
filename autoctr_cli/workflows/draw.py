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
from autoctr_cli.nn.space.columns import InputColumns, grouping
from autoctr_cli.nn.space.named import find_architecture
from autoctr_cli.report.diagram import Node, as_dot, as_text, graph, model_graphs, search_graph
from autoctr_cli.report.diagram_svg import as_svg
from autoctr_cli.runs.directory import choose_folder, new_run, read_manifest, write_manifest_and_config
from autoctr_cli.search.stored import StoredSearch

_MIN_LABELS_TO_SHARE = 2  # an architecture with sharing layers is for multi-label data


@dataclass(frozen=True)
class DrawResult:
    """The drawings as text, and the run directory that has them as SVG and DOT."""

    folder: Path
    texts: dict[str, str]  # by the stem of the drawing's files


def draw(settings: DrawSettings) -> DrawResult:
    """Draw a named architecture, a search's best architecture, or each network of a model."""
    if (settings.run is None) == (settings.architecture is None):
        raise UserError(
            "Give either run=DIR, for a search or a model, or architecture=, with a JSON file or a "
            "baseline's name."
        )
    folder = choose_folder(settings.out, "draw")
    if settings.run is None:
        graphs = {"architecture": _architecture_graph(find_architecture(settings.architecture or ""))}
    else:
        graphs = _run_graphs(Path(settings.run).expanduser())

    with new_run(folder):
        write_manifest_and_config(folder, "draw", plain(settings), facts={})
        for name, nodes in graphs.items():
            write_file(folder / f"{name}.dot", as_dot(nodes))
            write_file(folder / f"{name}.svg", as_svg(nodes))
    return DrawResult(folder, {name: as_text(nodes) for name, nodes in graphs.items()})


def _run_graphs(run: Path) -> dict[str, list[Node]]:
    """Return the graph of a search's best architecture, or those of a model's networks, by name."""
    if read_manifest(run, "search", "final-fit", "fit")["command"] == "search":
        return {"architecture": search_graph(StoredSearch.read(run))}
    return {f"network-{number}": nodes for number, nodes in enumerate(model_graphs(Model.load(run)))}


def _architecture_graph(architecture: Architecture) -> list[Node]:
    """Return the graph of an architecture that comes without data, with placeholders for its labels."""
    sharing = architecture.sharing
    label_count = max(len(sharing.reads), _MIN_LABELS_TO_SHARE) if sharing else 0
    labels = [f"label {number + 1}" for number in range(label_count)]
    architecture, columns = _with_placeholder_columns(architecture)
    return graph(architecture, columns, buildable_types({}), labels)


def _with_placeholder_columns(architecture: Architecture) -> tuple[Architecture, InputColumns]:
    """Make up columns that feed every input of an architecture, since a block without inputs is not drawn.

    Each column counts as both numeric and categorical. A feature group whose columns the architecture does
    not list gets one column, which is named after the group.
    """
    groups = {group: (group,) for group in architecture.groups_read} | dict(architecture.groups)
    names = tuple(dict.fromkeys(name for members in groups.values() for name in members)) or ("",)
    return replace(architecture, groups=grouping(groups)), InputColumns(names, names)
