"""Times PyTorch on the rows of shapes.csv that arrive on standard input, and prints each one's seconds a call.

`compare --torch` starts it. Each line is `op,type,layout,batch,m,n,k,sets,rounds`. The method is the same as for the
other contenders: calls take turns over `sets` copies of the operands, and the median of `rounds` graph replays counts.

A line `multiply,op,type,layout,batch,m,n,k,path` has it replace the 8-bit inputs in that file with their product.
A line `grouped,op,type,layout,batch,m,n,k,rounds,ends` times a grouped product, with each list of ends in turn.
"""

import functools
import json
import math
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import torch

TYPES: dict[str, torch.dtype] = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "tf32": torch.float32,
    "f64": torch.float64,
    "c32": torch.complex64,
    "c64": torch.complex128,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "i8": torch.int8,
}
# The formats that its 4-bit kernel can stand for, each with the weights that share a scale.
INT4_GROUPS: dict[str, int] = {"awq": 128, "gptq": 128, "q4_0": 32, "q4_1": 32, "q4_k": 32, "mxfp4": 32}
# With more rows, that kernel is many times slower than a dense product.
INT4_MOST_ROWS: int = 128
REPLAY_SECONDS: float = 2e-3


def operand(dtype: torch.dtype, batch: int, rows: int, cols: int, transposed: bool) -> torch.Tensor:
    """A batch of random matrices, stored row by row or else column by column."""
    if transposed:
        return torch.randn(batch, cols, rows, dtype=dtype, device="cuda").mT
    return torch.randn(batch, rows, cols, dtype=dtype, device="cuda")


def scale_shapes(op: str, m: int, n: int, k: int) -> list[tuple[int, int]]:
    """Those of the scales of A and of B's transpose."""
    if op == "scaled-block":
        return [(m, math.ceil(k / 128)), (math.ceil(n / 128), math.ceil(k / 128))]
    return [(m, 1), (n, 1)] if op == "scaled-row" else [(1, 1), (1, 1)]


def scaled_call(
    values: list[torch.Tensor], scales: list[torch.Tensor], output: torch.dtype
) -> Callable[[], torch.Tensor]:
    """The product of A and of B's transpose, without fast accumulation. That of int8 is left unscaled, in int32."""
    a, b = values
    if a.dtype == torch.int8:
        return lambda: torch._int_mm(a, b.T)
    # Scales that change along k must lie with A's rows together, and with B's blocks of k together.
    of_a, of_b = scales[0].T.contiguous().T if scales[0].shape[1] > 1 else scales[0], scales[1].T
    return lambda: torch._scaled_mm(a, b.T, of_a, of_b, out_dtype=output, use_fast_accum=False)


def random_values(dtype: torch.dtype, rows: int, cols: int) -> torch.Tensor:
    """Normally distributed values, spread over an 8-bit type's range as quantising leaves them."""
    largest = 127 if dtype == torch.int8 else torch.finfo(dtype).max
    return (torch.randn(rows, cols, device="cuda") * largest / 4).clamp(-largest, largest).to(dtype)


def multiply(line: str) -> None:
    """Replaces a file's f32 numbers, the values and scales of A and then those of B's transpose, with their product."""
    _, op, type_name, _, _, *sizes, path = line.strip().split(",", 8)
    m, n, k = map(int, sizes)
    of_a, of_b = scale_shapes(op, m, n, k)
    shapes = [(m, k), of_a, (n, k), of_b]
    numbers = torch.frombuffer(bytearray(Path(path).read_bytes()), dtype=torch.float32).cuda()
    parts = [part.view(shape).clone() for part, shape in zip(numbers.split(list(map(math.prod, shapes))), shapes)]
    c = scaled_call([part.to(TYPES[type_name]) for part in parts[::2]], parts[1::2], torch.float32)()
    (c * (parts[1] * parts[3].T) if type_name == "i8" else c).cpu().numpy().tofile(path)


def int4_call(group: int, m: int, n: int, k: int) -> Callable[[], object]:
    """The product of a bf16 X and random 4-bit weights, which have a scale and a zero for each group."""
    x, scales = (torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in [(m, k), (k // group, n, 2)])
    codes = torch.randint(256, (n, k // 2), dtype=torch.uint8, device="cuda")
    weights = torch._convert_weight_to_int4pack(codes, 8 if k % 128 == 0 else 2)
    return lambda: torch._weight_int4pack_mm(x, weights, group, scales)


def call_on_new_operands(op: str, type_name: str, layout: str, sizes: list[int]) -> Callable[[], object]:
    """One call, on operands of its own."""
    batch, m, n, k = sizes
    if op == "linear":
        return int4_call(math.gcd(INT4_GROUPS[type_name], k), m, n, k)
    dtype = TYPES[type_name]
    if op.startswith("scaled"):
        scales = [torch.rand(shape, device="cuda") for shape in scale_shapes(op, m, n, k)]
        return scaled_call([random_values(dtype, m, k), random_values(dtype, n, k)], scales, torch.bfloat16)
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


def seconds_each(calls: list[Callable[[], object]], rounds: int) -> float:
    """The median time of one of `calls`, in a graph that repeats them for long enough."""
    calls[0]()
    calls = calls * math.ceil(REPLAY_SECONDS / replay_seconds(calls, 1))
    return replay_seconds(calls, rounds) / len(calls)


def measure(line: str) -> float:
    """The seconds that a call of one row takes, which are infinite if it has none."""
    op, type_name, layout, *numbers = line.strip().split(",")
    *sizes, sets, rounds = map(int, numbers)
    if op == "linear" and (type_name not in INT4_GROUPS or sizes[1] > INT4_MOST_ROWS or sizes[2] % 8 or sizes[3] % 32):
        return math.inf
    torch.backends.cuda.matmul.allow_tf32 = type_name == "tf32"
    calls = [call_on_new_operands(op, type_name, layout, sizes) for _ in range(sets)]
    return seconds_each(calls, rounds)


def grouped_call(type_name: str, experts: int, m: int, n: int, k: int) -> Callable[[torch.Tensor], object]:
    """A grouped product on operands of its own, given the ends. It takes weights of any format in bf16."""
    if type_name != "e4m3":
        x, weights = operand(torch.bfloat16, 1, m, k, False)[0], operand(torch.bfloat16, experts, k, n, True)
        return lambda ends: torch._grouped_mm(x, weights, offs=ends)
    a, b = random_values(TYPES[type_name], m, k), random_values(TYPES[type_name], experts * n, k).view(experts, n, k)
    of_a, of_b = torch.rand(m, device="cuda"), torch.rand(experts, n, device="cuda")
    return lambda ends: torch._scaled_grouped_mm(a, b.mT, of_a, of_b, offs=ends, out_dtype=torch.bfloat16)


def measure_grouped(line: str) -> float:
    """The seconds that a grouped product takes."""
    _, _, type_name, _, *numbers, routings = line.split(",", 9)
    experts, m, n, k, rounds = map(int, numbers)
    copies = [grouped_call(type_name, experts, m, n, k) for _ in range(2)]
    all_ends = [torch.tensor(ends, dtype=torch.int32, device="cuda") for ends in json.loads(routings)]
    return seconds_each([functools.partial(copies[i % 2], ends) for i, ends in enumerate(all_ends)], rounds)


def main() -> None:
    """Prints the version, and then answers each line."""
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    print(torch.__version__, flush=True)
    for line in sys.stdin:
        if line.startswith("multiply,"):
            multiply(line)
            print("done", flush=True)
        else:
            print((measure_grouped if line.startswith("grouped,") else measure)(line), flush=True)


if __name__ == "__main__":
    main()
