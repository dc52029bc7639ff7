"""The shapes of what the supervisor sends and expects. Its `protocol` module explains them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:  # A Python too old for torch must still get far enough to say so.
    from typing import TypeAlias


class Write(TypedDict):
    id: int
    specials: str | None


class Run(TypedDict):
    write: Write
    offset: int
    len: int


class View(TypedDict):
    shape: list[int]
    strides: list[int]


class Operand(TypedDict):
    slot: int
    offset: int
    len: int
    dtype: str


class Op(Operand):
    send: bool
    peer: int
    tag: int
    view: View | None


class Collective(TypedDict):
    kind: str
    input: Operand | None
    output: Operand | None
    root: int | None
    reduction: str | None
    sending: list[int] | None
    receiving: list[int] | None


class Diff(TypedDict):
    read: int
    first: int
    last: int
    wrong_bytes: int
    sample: list[int]
    healed: bool


class GuardHit(TypedDict):
    slot: int
    offset: int
    wrong_bytes: int


class TestRun(TypedDict):
    write: int
    specials: str | None
    offset: int
    hex: str


class TestVectors(TypedDict):
    formulas: list[tuple[int, Formula]]
    runs: list[TestRun]


class Config(TypedDict):
    eager: bool
    share_gpu: bool
    no_floats: str | None
    no_views: str | None
    scratch: str
    dtypes: dict[str, str]
    specials: dict[str, list[int]]
    test_vectors: TestVectors
    guard_byte: int
    guard_bytes: int
    sample_bytes: int
    most_diffs: int


class World(TypedDict):
    ranks: int
    groups: list[list[int]]


class Start(TypedDict):
    rank: int
    world: World
    local_rank: int
    local_size: int
    spare: bool
    setting_prefixes: list[str]
    config: Config


Formula: TypeAlias = "dict[str, Any]"
"""One key, `numbers` or `reduced`, that holds its fields."""

Step: TypeAlias = "dict[str, Any]"
"""One key, the kind of step, that holds its operands."""


class Trouble(Exception):
    """A reason to stop that is no finding. Its kind is `missing`, `refused` or `failed`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind
