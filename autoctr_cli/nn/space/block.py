"""One block of an architecture as a value: its type, its inputs and its options."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from autoctr_cli.nn.blocks.base import Option


class Block(NamedTuple):
    """A node of an architecture's graph, which reads `raw` features and the blocks at `inputs`."""

    type: str
    raw: tuple[str, ...] = ()
    inputs: tuple[int, ...] = ()
    options: tuple[tuple[str, Option], ...] = ()  # sorted by name
    # The second input set of a type that takes two. If it is empty, the first serves as both.
    raw_b: tuple[str, ...] = ()
    inputs_b: tuple[int, ...] = ()

    @property
    def links(self) -> tuple[int, ...]:
        return self.inputs + self.inputs_b

    def relinked(self, moved: Mapping[int, int]) -> "Block":
        """With its inputs at their new positions, and without those that have none."""
        inputs = tuple(sorted({moved[i] for i in self.inputs if i in moved}))
        inputs_b = tuple(sorted({moved[i] for i in self.inputs_b if i in moved})) if self.inputs_b else ()
        return Block(self.type, self.raw, inputs, self.options, self.raw_b, inputs_b)

    def pruned(self, raw: Collection[str] | None, moved: Mapping[int, int]) -> "Block | None":
        """With only the inputs that exist, or None if none does."""
        linked = self.relinked(moved)
        first, second = (
            (tuple(sorted({name for name in names if raw is None or name in raw})), links)
            for names, links in ((self.raw, linked.inputs), (self.raw_b, linked.inputs_b))
        )
        if first == second or not any(first):
            first, second = second, ((), ())
        return Block(self.type, *first, self.options, *second) if any(first) else None

    def describe(self) -> str:
        """Such as `mlp[128](dense,0)`, or `cross[32](user|ad)` for two input sets."""
        named = [f"{name}={value}" for name, value in self.options if name != "units"]
        options = ",".join([*(str(value) for name, value in self.options if name == "units"), *named])
        sets = (",".join(map(str, each)) for each in (self.raw + self.inputs, self.raw_b + self.inputs_b))
        return f"{self.type}{f'[{options}]' if options else ''}({'|'.join(filter(None, sets))})"

    def to_json(self) -> dict[str, Any]:
        content = {"type": self.type, "raw": list(self.raw), "inputs": list(self.inputs)}
        if self.raw_b or self.inputs_b:
            content |= {"raw_b": list(self.raw_b), "inputs_b": list(self.inputs_b)}
        return content | dict(self.options)

    @classmethod
    def from_json(cls, position: int, content: Any) -> "Block":
        if not isinstance(content, dict) or not isinstance(content.get("type"), str):
            raise ValueError(f'block {position} needs a "type"')
        options = dict(content)
        kind = options.pop("type")
        raw, raw_b = (names(options.pop(key, []), f'block {position}: "{key}"') for key in ("raw", "raw_b"))
        inputs, inputs_b = (_links(options.pop(key, []), position, key) for key in ("inputs", "inputs_b"))
        if not all(isinstance(value, Option) for value in options.values()):
            raise ValueError(f"block {position}: options are numbers or text, not {options!r}")
        return cls(kind, raw, inputs, tuple(sorted(options.items())), raw_b, inputs_b)


Blocks = Sequence[Block]


def names(content: Any, place: str) -> tuple[str, ...]:
    if not isinstance(content, list) or not all(isinstance(name, str) for name in content):
        raise ValueError(f"{place} is a list of names, not {content!r}")
    return tuple(content)


def _links(content: Any, position: int, key: str) -> tuple[int, ...]:
    if not isinstance(content, list) or any(type(i) is not int or not 0 <= i < position for i in content):
        raise ValueError(f'block {position}: "{key}" lists positions of earlier blocks, not {content!r}')
    return tuple(content)
