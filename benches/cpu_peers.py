"""Times MKL and oneDNN through PyTorch, and NumPy, on the CPU.

`compare --torch` starts it. A line `op,type,layout,batch,m,n,k` makes operands for that row of shapes.csv, and is
answered with the libraries that have its operation. A line `library,calls` is answered with the seconds of so many calls.
"""

import sys
import time
from collections.abc import Callable

import numpy
import torch

TYPES: dict[str, torch.dtype] = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "c32": torch.complex64,
    "c64": torch.complex128,
    "i8": torch.int8,
}
# Without a library of their own, its products of 16-bit types take minutes.
IN_ONEDNN: dict[str, bool] = {
    "f16": torch.ops.mkldnn._is_mkldnn_fp16_supported(),
    "bf16": torch.ops.mkldnn._is_mkldnn_bf16_supported(),
}

Calls = dict[str, Callable[[], object]]


def operand(dtype: torch.dtype, batch: int, rows: int, cols: int, transposed: bool) -> torch.Tensor:
    """Random matrices, stored row by row or else column by column. A single one has no batch axis."""
    if transposed:
        return operand(dtype, batch, cols, rows, False).mT
    numbers = torch.randn(batch, rows, cols, dtype=dtype if dtype.is_complex else torch.float32).squeeze(0)
    return (30 * numbers if dtype == torch.int8 else numbers).to(dtype)


def calls_for(row: str) -> Calls:
    """Each library's call for a row. The product of int8 is left unscaled, in int32."""
    op, type_name, layout, *sizes = row.split(",")
    (batch, m, n, k), dtype = map(int, sizes), TYPES[type_name]
    shapes = [(m, n), (m, n)] if op in ("copy", "geam") else [(m, k), (k, n)]
    a, b = (operand(dtype, batch, *shape, letter == "t") for shape, letter in zip(shapes, layout + "n"))
    c = operand(torch.int32 if dtype == torch.int8 else dtype, batch, m, n, False)
    if dtype == torch.int8:
        return {"oneDNN": lambda: torch._int_mm(a, b, out=c)} if batch == 1 else {}
    if op == "syrk":
        return {}
    if op == "trsm":
        a = a * (1e-3 / m) + torch.eye(m, dtype=dtype)
        return {"MKL": lambda: torch.linalg.solve_triangular(a, c, upper=False, out=c)}
    if op == "update":
        return {"MKL": lambda: c.addmm_(a, b)} if batch == 1 and type_name not in IN_ONEDNN else {}
    if op == "copy":
        return {"PyTorch": lambda: c.copy_(a)}
    if op == "geam":
        return {"PyTorch": lambda: torch.add(a, b, out=c)}
    if type_name in IN_ONEDNN:
        return {"oneDNN": lambda: torch.matmul(a, b, out=c)} if IN_ONEDNN[type_name] else {}
    arrays = a.numpy(), b.numpy(), c.numpy()
    return {"MKL": lambda: torch.matmul(a, b, out=c), "NumPy": lambda: numpy.matmul(*arrays)}


def main() -> None:
    """Prints the versions, and then answers each line."""
    print(f"PyTorch {torch.__version__}, NumPy {numpy.__version__}", flush=True)
    calls: Calls = {}
    for line in sys.stdin:
        name, count = line.strip().split(",", 1)
        if name in calls:
            call, start = calls[name], time.perf_counter()
            for _ in range(int(count)):
                call()
            print(time.perf_counter() - start, flush=True)
        else:
            calls = calls_for(line.strip())
            print(",".join(calls), flush=True)


if __name__ == "__main__":
    main()
