"""From a graph to a tape.

Short values are computed whole. Long ones are computed a chunk at a time, in loops that fuse all the work of one
length. A loop's results are ready only once it ends, so a node's *depth* is the number of loops that it must wait
for, one after another. At each depth the short instructions run first, and then the loops.

A node is *looped* if its instruction runs in a loop, and *streamed* if only its current chunk is ever held. A
*register* stands for the rows of the workspace that hold a value. `_Planner` puts the steps in order, and `_allocate`
then gives rows to the registers, reusing those that are no longer needed.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

from tossup._core.models.operations import Op
from tossup._core.models.tape import Tape
from tossup.inference.tracing.graph import CONCATENATE, INPUT, LONG, Node, ancestry

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

# A chunk has this many numbers, over entries and particles, so that eight live chunks fit the first-depth cache.
_CHUNK = 512
# A function of one operand, such as exp or log, costs about as much as this many additions.
_FUNCTION_COST = 6

# These loop over their argument, and hold their result whole.
_SUMS = {Op.SCATTER, Op.VECMAT, Op.DOT, Op.SUM_SOFTPLUS}
# These need all of their argument at once.
_READ_WHOLE = {Op.GATHER, Op.MATVEC, Op.CUMSUM, CONCATENATE}
_NEVER_LOOPED = {INPUT, Op.CUMSUM, CONCATENATE}
_RANDOM = {Op.UNIFORM, Op.NORMAL, Op.LOG_GAMMA, Op.BINOMIAL}


class _Register:
    """Rows of the workspace. It holds a whole value, or just the current chunk of one."""

    __slots__ = ("last_use", "row", "rows")

    def __init__(self, rows: int, row: int | None = None) -> None:
        self.rows, self.row, self.last_use = rows, row, -1


class _Step(NamedTuple):
    op: int
    entries: int
    registers: list[_Register]  # the result's, and then the operands'
    table: Any = None
    size: int = 1
    offset: int = 0  # of the result, in its register


def _entries(node: Node) -> int:
    """How many entries the node's instruction goes through."""
    return max([arg.length for arg in node.args]) if node.op in _SUMS else node.length


def operation_count(roots: Sequence[Node]) -> int:
    """Roughly how many arithmetic operations it takes to compute these for one particle."""
    total = 0
    for node in ancestry(roots):
        if node.op in (Op.MATVEC, Op.VECMAT):
            total += node.table.size
        elif Op.COPY < node.op < Op.ADD:
            total += _FUNCTION_COST * _entries(node)
        else:
            total += _entries(node)
    return total


class _Planner:
    """Puts the nodes in order, as blocks of steps. A block of several is a loop."""

    def __init__(self, outputs: Sequence[tuple[int, Node]], chunk: int) -> None:
        self.chunk = chunk
        self.nodes = ancestry([node for _, node in outputs])
        self.constants: list[list[_Step]] = []  # blocks that need to run only once in a workspace
        self.blocks: list[list[_Step]] = []
        self.registers: dict[Node, _Register] = {}
        self.spreads: dict[tuple[Node, int], _Register] = {}
        self._fixed: set[Node] = set()  # short values that are the same for every particle
        self._looped = {node for node in self.nodes if node.op not in _NEVER_LOOPED and _entries(node) > chunk}
        self._streamed = {node for node in self._looped if node.op not in _SUMS}
        self._rows = {node: row for row, node in outputs if node.op != INPUT}

        depths = self._depths()
        # A stage is the nodes of one depth that loop over the same number of entries, or 0 for those that do not loop.
        stages: defaultdict[tuple[int, int], list[Node]] = defaultdict(list)
        for node in self.nodes:
            if node not in self._streamed:
                loop_length = _entries(node) if node in self._looped else 0
                stages[depths[node], loop_length].append(node)
        for (_, entries), nodes in sorted(stages.items()):
            if entries:
                self._loop(nodes)
            else:
                for node in nodes:
                    self._whole(node)
        # An output that is an input, or that is wanted at two rows, is copied to its place.
        for row, node in outputs:
            if self.registers[node].row != row:
                self.blocks.append([_Step(Op.COPY, node.length, [_Register(node.length, row), self.registers[node]])])

    def _depths(self) -> dict[Node, int]:
        """Each node's depth. Along the way, long values that must be stored leave `_streamed`."""
        depths: dict[Node, int] = {}
        stored = {node for node in self._streamed if node.op in _RANDOM or node in self._rows}
        for node in self.nodes:
            reads_chunks = node in self._looped and node.op not in _READ_WHOLE
            depth = 0
            for arg in node.args:
                # A node must wait for an argument's loop to end, unless it can take the argument a chunk at a time.
                must_wait = arg in self._looped and not (reads_chunks and arg in self._streamed)
                depth = max(depth, depths[arg] + 1 if must_wait else depths[arg])
            depths[node] = depth
            for arg in node.args:
                # An argument from an earlier depth is stored if that is affordable, and otherwise computed again.
                if not reads_chunks or (depths[arg] < depth and arg.length <= LONG and arg.op != Op.LOAD):
                    stored.add(arg)
        self._streamed -= stored
        return depths

    def _store(self, node: Node) -> _Register:
        register = self.registers[node] = _Register(node.length, self._rows.get(node))
        return register

    def _whole(self, node: Node) -> None:
        """Schedule a node that runs outside any loop."""
        if node.op == INPUT:
            self.registers[node] = _Register(node.length, node.table)
            return
        if node.op not in _RANDOM and self._fixed.issuperset(node.args) and node not in self._rows:
            self._fixed.add(node)
        blocks = self.constants if node in self._fixed else self.blocks
        out = self._store(node)
        if node.op != CONCATENATE:
            blocks.append([self._step(node, out, {})])
            return
        offset = 0
        for part in node.args:
            blocks.append([_Step(Op.COPY, part.length, [out, self.registers[part]], offset=offset)])
            offset += part.length

    def _loop(self, roots: list[Node]) -> None:
        """Schedule one loop, which computes these nodes and every streamed node that they need."""
        chunks: dict[Node, _Register] = {}
        pending = list(roots)
        while pending:
            for arg in pending.pop().args:
                if arg in self._streamed and arg not in chunks:
                    chunks[arg] = _Register(self.chunk)
                    pending.append(arg)
        body = sorted([*roots, *chunks], key=lambda node: node.order)
        self.blocks.append([self._step(node, chunks.get(node) or self._store(node), chunks) for node in body])

    def _step(self, node: Node, out: _Register, chunks: dict[Node, _Register]) -> _Step:
        entries = _entries(node)
        if node.op in _READ_WHOLE:
            (arg,) = node.args
            return _Step(node.op, entries, [out, self.registers[arg]], table=node.table, size=arg.length)
        registers = [out]
        for arg in node.args:
            if arg.length < entries:
                registers.append(self._spread(arg, min(entries, self.chunk)))
            else:
                registers.append(chunks.get(arg) or self.registers[arg])
        return _Step(node.op, entries, registers, table=node.table, size=node.length if node.op in _SUMS else 1)

    def _spread(self, node: Node, rows: int) -> _Register:
        """Copies of one entry. They are made before any loop that uses them."""
        if rows == 1:
            return self.registers[node]
        if (node, rows) not in self.spreads:
            register = self.spreads[node, rows] = _Register(rows)
            blocks = self.constants if node in self._fixed else self.blocks
            blocks.append([_Step(Op.SPREAD, rows, [register, self.registers[node]])])
        return self.spreads[node, rows]


class _Workspace:
    """Gives rows to registers, and takes them back after their last use."""

    def __init__(self, first_row: int) -> None:
        self.rows = first_row
        self._free: defaultdict[int, list[int]] = defaultdict(list)
        self._lent: set[_Register] = set()

    def place(self, register: _Register, *, permanent: bool = False) -> None:
        if register.row is not None:
            return
        if self._free[register.rows]:
            register.row = self._free[register.rows].pop()
        else:
            register.row, self.rows = self.rows, self.rows + register.rows
        if not permanent:
            self._lent.add(register)

    def release(self, registers: Iterable[_Register], now: int) -> None:
        for register in registers:
            if register.last_use <= now and register in self._lent:
                self._lent.remove(register)
                self._free[register.rows].append(register.row or 0)


def _allocate(planner: _Planner, first_row: int) -> int:
    """Place every register, and return the rows needed."""
    workspace, now = _Workspace(first_row), 0
    for (step,) in planner.constants:
        workspace.place(step.registers[0], permanent=True)
    whole = {*planner.registers.values(), *planner.spreads.values()}
    for block in planner.blocks:
        end = now + len(block)
        for step in block:
            now += 1
            for register in step.registers:  # What outlives a chunk must outlive the loop.
                register.last_use = end if register in whole else now
    now = 0
    for block in planner.blocks:
        for step in block:
            if step.registers[0] in whole:
                workspace.place(step.registers[0])
        for step in block:
            now += 1
            workspace.place(step.registers[0])
            workspace.release(step.registers, now)
        if len(block) > 1:
            workspace.release([register for step in block for register in step.registers], now)
    return workspace.rows


def compile_tape(outputs: Sequence[tuple[int, Node]], first_row: int, width: int) -> tuple[Tape, list[Any]]:
    """A tape that writes each output at its row, for `width` particles; and the nodes' tables that it reads, in order.

    Its own rows begin at `first_row`.
    """
    chunk = max(_CHUNK // width, 1)
    planner = _Planner(outputs, chunk)
    rows = _allocate(planner, first_row)
    code: list[list[int]] = []
    tables: list[Any] = []
    for block in planner.constants + planner.blocks:
        # Each row of the code has the fields of an `Instruction`, which `models/tape.pxd` describes.
        if len(block) > 1:
            no_rows, no_table = [0, 0, 0, 0], -1
            code.append([Op.LOOP, block[0].entries, *no_rows, 0, no_table, len(block)])
        for op, entries, registers, table, size, offset in block:
            first_rows = [0, 0, 0, 0]
            moving = 0
            for k, register in enumerate(registers):
                first_rows[k] = register.row or 0
                is_whole = op in _SUMS if k == 0 else op in (Op.GATHER, Op.MATVEC)
                if register.rows > chunk and not is_whole:
                    moving |= 1 << k
            first_rows[0] += offset
            table_number = -1
            if table is not None:
                table_number = len(tables)
                tables.append(table)
            code.append([op, entries, *first_rows, moving, table_number, size])
    return Tape(code, tables, len(planner.constants), rows, width, chunk), tables
