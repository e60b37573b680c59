"""NVIDIA's GPUs as a target: a program as PTX, which their driver assembles for the card.

A kernel is called with a table of addresses, global scratch memory, and a range of runs. The table
has a flag for faults, the shared inputs, a pair for each of the runs' own inputs and results (the
array, and which of its rows each run has), and last the constants.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from mlpjax.compiler import arrays, cpu, scalars
from mlpjax.compiler.arrays import Array
from mlpjax.compiler.assembly import Assembly, Scalar
from mlpjax.compiler.elements import INT64, Unsupported
from mlpjax.compiler.gpu_layouts import TeamMemory, TeamNests, special_register
from mlpjax.compiler.lowering import Lowering
from mlpjax.compiler.memory import ALIGNMENT, Buffer, Memory
from mlpjax.compiler.nests import Nests
from mlpjax.compiler.program import Block
from mlpjax.compiler.substitution import IN_REGISTERS, ON_A_TEAM, Panel

TURING = cpu.Processor("nvptx64-nvidia-cuda", "sm_75", "", 0, 0)
"""Every later card takes its PTX too, so all run the one text that the tests assemble."""
RUNS_IN_A_BLOCK = 64
"""With a run in each thread. Small blocks spread a few thousand runs over all of a card."""
MOST_THREADS = 256
"""A block of this many can be launched however many registers each thread takes."""
THREAD_ELEMENTS, THREAD_UNROLLED = 64, 512
"""A thread has 255 registers, and only loops that are written out can keep an array in them."""
MOST_LOCAL_BYTES = 2**14
"""The driver sets a thread's own memory aside for every thread that the card could hold."""
MOST_SCRATCH = 2**24
"""The bytes of global memory that a team may use."""
THREAD_TILE, TEAM_TILE = 1, 32
"""The samples in a chunk: few for a thread's registers, and one for each lane of a warp."""


class GpuTarget(NamedTuple):
    """What a kernel is compiled for.

    Attributes:
        card: its name, since a kernel that is faster than XLA on one card may not be on another.
        shared_bytes: the most shared memory that a block can ask for.
        threads: those that compute one run: 1, or a team of whole warps.
        checked: whether every access to memory is tested.
    """

    card: str
    shared_bytes: int
    threads: int
    checked: bool = False
    width: int = 1
    sum_lanes: int = 1
    pieces: int = 1

    @property
    def tile(self) -> int:
        """The samples in a chunk of a sum."""
        return THREAD_TILE if self.threads == 1 else TEAM_TILE

    @property
    def panel(self) -> Panel:
        """The part of a matrix that a factorisation works on at a time."""
        return IN_REGISTERS if self.threads == 1 else ON_A_TEAM

    @property
    def block(self) -> int:
        """The threads in a block."""
        return RUNS_IN_A_BLOCK if self.threads == 1 else self.threads


def build(program: Block, shared: int, target: GpuTarget) -> cpu.Binary:
    """Compile a program whose first inputs are shared."""
    code, in_teams = Assembly(1), target.threads > 1
    nests = _nests(code, target)
    table = _Table(code, target)
    first_result = 1 + shared + 2 * (len(program.params) - shared)
    constants, places = list[np.ndarray](), itertools.count(first_result + 2 * len(program.results))

    def constant(value: np.ndarray) -> Array:
        constants.append(value)
        return table.shared(next(places), value)

    given = [table.shared(1 + k, var) for k, var in enumerate(program.params[:shared])]
    own = [table.own(1 + shared + 2 * k, var) for k, var in enumerate(program.params[shared:])]
    results = _Lowering(nests, constant).run(
        program, dict(zip(program.params, given + own, strict=True))
    )
    # A result may go where an input lies, so all are known before the first is written.
    inputs = {arrays.whole_buffer(array) for array in own}
    for k, result in enumerate(results):
        if any(view.buffer and view.buffer in inputs for view in arrays.views(result.formula)):
            results[k] = nests.copy(result)
    for k, result in enumerate(results):
        nests.write(table.own(first_result + 2 * k, result), result)
    code.lines += ["br label %idle", "idle:", "ret void"]
    code.lines += ["fault:", "store i64 1, ptr addrspace(1) %table, align 8", "ret void"]

    shared_bytes, scratch_bytes = (_team_memory if in_teams else _thread_memory)(nests, target)
    arguments = "ptr addrspace(1) %table, ptr addrspace(1) %global, i64 %first, i64 %count"
    limits = f'nounwind convergent "nvvm.maxntid"="{target.block}"'
    text = code.function(f"ptx_kernel void @kernel({arguments}) {limits}")
    return cpu.Binary(ptx(text), constants, scratch_bytes, [], [], shared_bytes)


def ptx(text: str) -> bytes:
    """LLVM's text as the driver's."""
    if " frem " in text:  # LLVM's is inexact there
        raise Unsupported("it takes the remainder of a float")
    return cpu.machine_code(text, TURING, as_text=True)


def _nests(code: Assembly, target: GpuTarget) -> Nests:
    if target.threads > 1:
        return TeamNests(TeamMemory(code, target.checked), target.threads)
    memory = Memory(code, target.checked)
    memory.register_elements = THREAD_ELEMENTS
    return Nests(memory, THREAD_ELEMENTS, THREAD_UNROLLED)


def _thread_memory(nests: Nests, target: GpuTarget) -> tuple[int, int]:
    """What no register holds is in local memory, which the card interleaves between threads."""
    code, place = nests.code, len(nests.code.entry)
    if (local := nests.memory.lay_out()) > MOST_LOCAL_BYTES:
        raise Unsupported(f"a thread would need {local:,} bytes")
    code.entry.insert(place, f"%scratch = alloca [{local} x i8], align 8")
    return 0, 0


def _team_memory(nests: Any, target: GpuTarget) -> tuple[int, int]:
    """Smaller teams get less shared memory, so that several fit on a multiprocessor."""
    code, place = nests.code, len(nests.code.entry)
    shared, scratch = nests.memory.share_out(target.shared_bytes * target.threads // MOST_THREADS)
    if (scratch := scratch + -scratch % ALIGNMENT) > MOST_SCRATCH:
        raise Unsupported(f"a run would need {scratch:,} bytes")
    code.declarations.add("@shared = external addrspace(3) global [0 x i8], align 16")
    code.entry[place:place] = [
        "%shared = addrspacecast ptr addrspace(3) @shared to ptr",
        "%block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()",
        "%team = zext i32 %block to i64",
        f"%own = getelementptr [{scratch} x i8], ptr addrspace(1) %global, i64 %team",
        "%scratch = addrspacecast ptr addrspace(1) %own to ptr",
    ]
    return shared, scratch


class _Table:
    """Finds this thread's run, and the arrays in global memory. Threads without a run leave."""

    def __init__(self, code: Assembly, target: GpuTarget) -> None:
        self.code = code
        run = scalars.convert(code, special_register(code, "ctaid"), INT64)
        if target.threads == 1:
            thread = scalars.convert(code, special_register(code, "tid"), INT64)
            run = scalars.add(code, scalars.mul(code, run, code.constant(target.block)), thread)
        self.run = scalars.add(code, run, Scalar("%first", INT64))
        code.leave_unless(scalars.lt(code, self.run, Scalar("%count", INT64)), "idle")

    def shared(self, place: int, like: Any) -> Array:
        """An array that all runs read. Its address is known everywhere."""
        return self._array(self._address(place, self.code.entry), like)

    def own(self, place: int, like: Any) -> Array:
        """This run's row of an array. The address is read here, so no register holds it sooner."""
        code = self.code
        start, which = (self._address(place + k, code.lines) for k in range(2))
        entry = code.compute(f"getelementptr i64, ptr {which}, i64 {self.run.text}", INT64)
        row = code.read(f"load i64, ptr {entry.text}, align 8", INT64)
        length = like.dtype.itemsize * like.size
        step = f"getelementptr [{length} x i8], ptr {start}, i64 {row.text}"
        return self._array(code.compute(step, INT64).text, like)

    def _address(self, place: int, lines: list[str]) -> str:
        name = self.code.name("%m")
        lines += [
            f"{name}.at = getelementptr i64, ptr addrspace(1) %table, i64 {place}",
            f"{name}.global = load ptr addrspace(1), ptr addrspace(1) {name}.at",
            f"{name} = addrspacecast ptr addrspace(1) {name}.global to ptr",
        ]
        return name

    def _array(self, pointer: str, like: Any) -> Array:
        return arrays.whole(Buffer(pointer, like.dtype, like.size, False), like.shape)


class _Lowering(Lowering):
    """A GPU keeps denormals, in XLA too. The functions that read an exponent must not meet one."""

    def _elementary(self, name: str, dtype: np.dtype, code: Assembly, *operands: Scalar) -> Scalar:
        x, *others = operands
        if name in ("log", "pow", "cbrt"):
            size, zero = scalars.ELEMENTWISE["abs"](code, x), code.constant(0, x.dtype)
            denormal = scalars.lt(code, size, code.constant(np.finfo(x.dtype).tiny, x.dtype))
            x = scalars.where(code, denormal, scalars.mul(code, x, zero), x)
        return super()._elementary(name, dtype, code, x, *others)
