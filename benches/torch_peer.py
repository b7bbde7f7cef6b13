"""Times PyTorch on the rows of shapes.csv that arrive on standard input, and prints each one's seconds a call.

`compare --torch` starts it. Each line is `op,type,layout,batch,m,n,k,sets,rounds`. The method is the same as for the
other contenders: calls take turns over `sets` copies of the operands, and the median of `rounds` graph replays counts.
"""

import math
import statistics
import sys
from collections.abc import Callable

import torch

TYPES: dict[str, torch.dtype] = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "tf32": torch.float32,
    "f64": torch.float64,
    "c32": torch.complex64,
    "c64": torch.complex128,
}
REPLAY_SECONDS: float = 2e-3


def operand(dtype: torch.dtype, batch: int, rows: int, cols: int, transposed: bool) -> torch.Tensor:
    """A batch of random matrices, stored row by row or else column by column."""
    if transposed:
        return torch.randn(batch, cols, rows, dtype=dtype, device="cuda").mT
    return torch.randn(batch, rows, cols, dtype=dtype, device="cuda")


def call_on_new_operands(op: str, dtype: torch.dtype, layout: str, sizes: list[int]) -> Callable[[], object]:
    """One call, on operands of its own."""
    batch, m, n, k = sizes
    shapes = [(m, k), (k, n)] if op == "gemm" else [(m, n), (m, n)]
    # A single matrix loses its batch axis, as it would in a user's program.
    inputs = [operand(dtype, batch, *shape, letter == "t").squeeze(0) for shape, letter in zip(shapes, layout)]
    c = operand(dtype, batch, m, n, False).squeeze(0)
    if op == "copy":
        return lambda: c.copy_(inputs[0])
    function = torch.matmul if op == "gemm" else torch.add
    return lambda: function(inputs[0], inputs[1], out=c)


def replay_seconds(calls: list[Callable[[], object]], rounds: int) -> float:
    """The median time of a graph of `calls`."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    graph.replay()
    samples: list[float] = []
    for _ in range(rounds):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) * 1e-3)
    return statistics.median(samples)


def measure(line: str) -> float:
    """The seconds that a call of one row takes."""
    op, type_name, layout, *numbers = line.strip().split(",")
    *sizes, sets, rounds = map(int, numbers)
    torch.backends.cuda.matmul.allow_tf32 = type_name == "tf32"
    calls = [call_on_new_operands(op, TYPES[type_name], layout, sizes) for _ in range(sets)]
    calls[0]()
    calls *= math.ceil(REPLAY_SECONDS / replay_seconds(calls, 1))
    return replay_seconds(calls, rounds) / len(calls)


def main() -> None:
    """Prints the version, and then answers each line."""
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    print(torch.__version__, flush=True)
    for line in sys.stdin:
        print(measure(line), flush=True)


if __name__ == "__main__":
    main()
