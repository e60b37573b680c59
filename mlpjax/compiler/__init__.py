"""One run's jaxpr as a kernel for many. It knows no net, problem or method.

| file | job |
|---|---|
| `flattening` | turns the jaxpr into a `program` |
| `definitions`, `elementary`, `factorisations`, `substitution` | some primitives, written in JAX |
| `lowering` | walks the program, with its loops and branches |
| `rules`, `scalars` | a rule for each primitive: on `arrays`, and on their elements |
| `nests` | the loops that compute an array, in `memory`, as LLVM's `assembly` |
| `cpu`, `cpu_launch`, `teams` | machine code, and its threads |
| `gpu`, `gpu_layouts`, `gpu_launch` | PTX, for a run in each thread or on a team, and its launch |
| `kernel` | all of that, with the `referee` and the `cache` |
"""

from mlpjax.compiler.cpu_launch import Rows
from mlpjax.compiler.elements import Unsupported
from mlpjax.compiler.kernel import Kernel, Target, target_for

__all__ = ["Kernel", "Rows", "Target", "Unsupported", "target_for"]
