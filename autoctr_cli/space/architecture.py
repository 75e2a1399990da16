"""An architecture as a value, with its canonical form and its JSON format."""

import functools
import hashlib
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import core_schema

from autoctr_cli.blocks.base import Option
from autoctr_cli.errors import UserError
from autoctr_cli.files import read_document, write_document

FORMAT = 1
MAX_BLOCKS = 64
DENSE, SPARSE = "dense", "sparse"
GROUPS = (DENSE, SPARSE)


class Block(NamedTuple):
    type: str
    raw: tuple[str, ...] = ()
    inputs: tuple[int, ...] = ()
    options: tuple[tuple[str, Option], ...] = ()  # sorted by name


@dataclass(frozen=True)
class Architecture:
    blocks: tuple[Block, ...]

    @functools.cached_property
    def key(self) -> str:
        """Equal for equal networks, provided that both are in canonical form."""
        return hashlib.sha256(json.dumps(self.blocks).encode()).hexdigest()[:16]

    def pruned(self, groups: Collection[str] = GROUPS) -> "Architecture":
        """The same network on data with these raw `groups`, without the blocks that nothing reaches."""
        blocks: list[Block] = []
        moved: dict[int, int] = {}
        for position, block in enumerate(self.blocks):
            raw = tuple(sorted({group for group in block.raw if group in groups}))
            inputs = tuple(sorted({moved[source] for source in block.inputs if source in moved}))
            if raw or inputs:
                moved[position] = len(blocks)
                blocks.append(Block(block.type, raw, inputs, block.options))
        return Architecture(tuple(blocks))

    def canonical(self, groups: Collection[str] = GROUPS) -> "Architecture":
        """The pruned network with its blocks in an order that depends on the graph alone."""
        return Architecture(_least_order(dict(enumerate(self.pruned(groups).blocks)), {}))

    def orders(self) -> Iterator[tuple[Block, ...]]:
        """The blocks in every order that keeps each one after its inputs."""
        return _orders(dict(enumerate(self.blocks)), {})

    def describe(self) -> str:
        """One line, such as `0=dp(sparse) 1=mlp[128](dense,0)`."""
        parts = []
        for position, block in enumerate(self.blocks):
            options = f"[{','.join(str(value) for _, value in block.options)}]" if block.options else ""
            parts.append(f"{position}={block.type}{options}({','.join(map(str, block.raw + block.inputs))})")
        return " ".join(parts) or "linear"

    def to_json(self) -> dict[str, Any]:
        return {
            "blocks": [
                {
                    "type": block.type,
                    "raw": list(block.raw),
                    "inputs": list(block.inputs),
                    **dict(block.options),
                }
                for block in self.blocks
            ]
        }

    @classmethod
    def from_json(cls, content: Any) -> "Architecture":
        blocks = content.get("blocks") if isinstance(content, dict) else None
        if not isinstance(blocks, list) or len(blocks) > MAX_BLOCKS:
            raise ValueError(f'an architecture is {{"blocks": [...]}} with at most {MAX_BLOCKS} blocks')
        return cls(tuple(_parse_block(position, block) for position, block in enumerate(blocks)))

    def save(self, path: Path) -> None:
        write_document(path, FORMAT, self.to_json())

    @classmethod
    def load(cls, path: Path) -> "Architecture":
        try:
            return cls.from_json(read_document(path, FORMAT))
        except ValueError as error:
            raise UserError(f"{path}: {error}.") from None

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        """Inside any other document, an architecture has the same JSON form as in its own file."""
        writer = core_schema.plain_serializer_function_ser_schema(cls.to_json)
        return core_schema.no_info_plain_validator_function(cls.from_json, serialization=writer)


def _parse_block(position: int, content: Any) -> Block:
    if not isinstance(content, dict) or not isinstance(content.get("type"), str):
        raise ValueError(f'block {position} needs a "type"')
    options = dict(content)
    kind, raw, inputs = options.pop("type"), options.pop("raw", []), options.pop("inputs", [])
    if not isinstance(raw, list) or any(group not in GROUPS for group in raw):
        raise ValueError(f'block {position}: "raw" lists groups among {list(GROUPS)}, not {raw!r}')
    if not isinstance(inputs, list) or any(type(i) is not int or not 0 <= i < position for i in inputs):
        raise ValueError(f'block {position}: "inputs" lists positions of earlier blocks, not {inputs!r}')
    if not all(isinstance(value, Option) for value in options.values()):
        raise ValueError(f"block {position}: options are numbers or text, not {options!r}")
    return Block(kind, tuple(raw), tuple(inputs), tuple(sorted(options.items())))


def _ready(waiting: dict[int, Block], placed: dict[int, int]) -> dict[int, Block]:
    """The waiting blocks whose inputs are all placed, with those inputs at their new positions."""
    return {
        old: Block(block.type, block.raw, tuple(sorted(placed[i] for i in block.inputs)), block.options)
        for old, block in waiting.items()
        if all(i in placed for i in block.inputs)
    }


def _orders(waiting: dict[int, Block], placed: dict[int, int]) -> Iterator[tuple[Block, ...]]:
    if not waiting:
        yield ()
    for old, first in _ready(waiting, placed).items():
        for rest in _orders({i: b for i, b in waiting.items() if i != old}, placed | {old: len(placed)}):
            yield (first, *rest)


def _least_order(waiting: dict[int, Block], placed: dict[int, int]) -> tuple[Block, ...]:
    """The least of the sequences that the topological orders of the `waiting` blocks give."""
    if not waiting:
        return ()
    ready = _ready(waiting, placed)
    first = min(ready.values(), key=_rank)
    # Equal blocks with the same readers are interchangeable. Other ties have to be followed.
    tied = {
        tuple(reader for reader, block in waiting.items() if old in block.inputs): old
        for old in ready
        if ready[old] == first
    }
    rests = [
        _least_order({i: block for i, block in waiting.items() if i != old}, placed | {old: len(placed)})
        for old in tied.values()
    ]
    return (first, *(rests[0] if len(rests) == 1 else min(rests, key=_ranks)))


def _rank(block: Block) -> tuple[Any, ...]:
    return block.inputs[::-1], block.type, block.raw, block.options


def _ranks(blocks: Sequence[Block]) -> list[tuple[Any, ...]]:
    return [_rank(block) for block in blocks]
