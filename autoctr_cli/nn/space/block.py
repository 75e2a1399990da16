"""One block of an architecture as a value: its type, its inputs and its options."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from autoctr_cli.nn.blocks.base import Option

_NO_INPUT_SET = ((), ())


class Block(NamedTuple):
    """A node of an architecture's graph.

    Attributes:
        type: The name of its `BlockType`.
        raw: The raw inputs that it reads: "dense", "sparse" or feature groups.
        inputs: The positions of the earlier blocks whose outputs it reads.
        options: Its options as (name, value) pairs, sorted by name.
        raw_b: The raw inputs of its second input set, for a type that takes two sets.
        inputs_b: The links of that second set. If the second set is empty, the first serves as both.

    Example:
        >>> Block("mlp", raw=("dense",), inputs=(0,), options=(("units", 128),)).describe()
        'mlp[128](dense,0)'
    """

    type: str
    raw: tuple[str, ...] = ()
    inputs: tuple[int, ...] = ()
    options: tuple[tuple[str, Option], ...] = ()
    raw_b: tuple[str, ...] = ()
    inputs_b: tuple[int, ...] = ()

    @property
    def links(self) -> tuple[int, ...]:
        """The positions of the blocks that this one reads, in either input set."""
        return self.inputs + self.inputs_b

    @property
    def has_second_set(self) -> bool:
        """Whether the block names a second input set."""
        return bool(self.raw_b or self.inputs_b)

    def relinked(self, moved: Mapping[int, int]) -> "Block":
        """Return the block with its links renumbered after blocks have been moved or removed.

        `moved` maps old positions to new ones. A link to a position that it lacks is removed.
        """
        inputs = _renumbered(self.inputs, moved)
        inputs_b = _renumbered(self.inputs_b, moved) if self.inputs_b else ()
        return Block(self.type, self.raw, inputs, self.options, self.raw_b, inputs_b)

    def pruned(self, raw: Collection[str] | None, moved: Mapping[int, int]) -> "Block | None":
        """Return the block with only the inputs that exist, or None if it is left with no input.

        If the first input set ends up empty or equal to the second, the second becomes the only one.

        Args:
            raw: The raw inputs that the data has, or None to keep them all.
            moved: The new position of each earlier block that still exists.
        """
        linked = self.relinked(moved)
        first = (_available(self.raw, raw), linked.inputs)
        second = (_available(self.raw_b, raw), linked.inputs_b)
        if first not in (second, _NO_INPUT_SET):
            return Block(self.type, *first, self.options, *second)
        if second != _NO_INPUT_SET:
            return Block(self.type, *second, self.options)
        return None

    def describe(self) -> str:
        """Return a short description, such as `mlp[128](dense,0)`, or `cross[32](user|ad)` for two sets."""
        settings = [str(value) for name, value in self.options if name == "units"]
        settings += [f"{name}={value}" for name, value in self.options if name != "units"]
        options = f"[{','.join(settings)}]" if settings else ""
        input_sets = (self.raw + self.inputs, self.raw_b + self.inputs_b)
        inputs = "|".join(",".join(map(str, sources)) for sources in input_sets if sources)
        return f"{self.type}{options}({inputs})"

    def to_json(self) -> dict[str, Any]:
        """Return the block's entry in an architecture's file, with its options as further keys."""
        content = {"type": self.type, "raw": list(self.raw), "inputs": list(self.inputs)}
        if self.has_second_set:
            content |= {"raw_b": list(self.raw_b), "inputs_b": list(self.inputs_b)}
        return content | dict(self.options)

    @classmethod
    def from_json(cls, position: int, content: Any) -> "Block":
        """Read the entry at `position` in an architecture's file, or raise `ValueError` if malformed."""
        if not isinstance(content, dict) or not isinstance(content.get("type"), str):
            raise ValueError(f'block {position} needs a "type"')
        options = dict(content)  # what remains after the known keys are taken out
        type_name = options.pop("type")
        raw = parse_names(options.pop("raw", []), f'block {position}: "raw"')
        raw_b = parse_names(options.pop("raw_b", []), f'block {position}: "raw_b"')
        inputs = _parse_links(options.pop("inputs", []), position, "inputs")
        inputs_b = _parse_links(options.pop("inputs_b", []), position, "inputs_b")
        if not all(isinstance(value, Option) for value in options.values()):
            raise ValueError(f"block {position}: options are numbers or text, not {options!r}")
        return cls(type_name, raw, inputs, tuple(sorted(options.items())), raw_b, inputs_b)


Blocks = Sequence[Block]


def parse_names(content: Any, place: str) -> tuple[str, ...]:
    """Return a JSON list of strings as a tuple, or raise a `ValueError` that begins with `place`."""
    if not isinstance(content, list) or not all(isinstance(name, str) for name in content):
        raise ValueError(f"{place} is a list of names, not {content!r}")
    return tuple(content)


def _parse_links(content: Any, position: int, key: str) -> tuple[int, ...]:
    """Return a JSON list of links as a tuple, or raise `ValueError` unless all lie before `position`."""
    if isinstance(content, list) and all(type(link) is int and 0 <= link < position for link in content):
        return tuple(content)
    raise ValueError(f'block {position}: "{key}" lists positions of earlier blocks, not {content!r}')


def _renumbered(links: Iterable[int], moved: Mapping[int, int]) -> tuple[int, ...]:
    return tuple(sorted({moved[link] for link in links if link in moved}))


def _available(names: Iterable[str], raw: Collection[str] | None) -> tuple[str, ...]:
    """Return the distinct names that are among `raw`, in sorted order. None admits every name."""
    return tuple(sorted({name for name in names if raw is None or name in raw}))
