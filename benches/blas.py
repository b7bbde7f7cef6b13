"""Times unchanged programs on oxgemm's BLAS and on others. Each turn is a process of its own, with one library preloaded.

Name the libraries as NAME=PATH[:PATH...], ours first. An empty path leaves NumPy on its own BLAS. The ratio is the fastest
other library's time over the first's.
"""

import argparse
import ctypes
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy
from numpy.typing import NDArray

Matrix: TypeAlias = NDArray[numpy.float64]
Timings = Iterator[tuple[str, float]]


def random(side: int) -> Matrix:
    """A column-major square."""
    return numpy.random.default_rng(side).random((side, side)).T - 0.5


def fortran(routine: str, *arguments: str | int | float | NDArray[numpy.generic]) -> None:
    """Calls a routine of the preloaded libraries."""

    def pointer(value: str | int | float | NDArray[numpy.generic]) -> object:
        if isinstance(value, numpy.ndarray):
            return ctypes.c_void_p(value.ctypes.data)
        if isinstance(value, str):
            return value.encode()
        return ctypes.byref(ctypes.c_int(value) if isinstance(value, int) else ctypes.c_double(value))

    getattr(ctypes.CDLL(None), routine + "_")(*map(pointer, arguments), ctypes.c_size_t(1), ctypes.c_size_t(1))


def median_seconds(call: Callable[[], object], rounds: int, reset: Callable[[], object] = lambda: None) -> float:
    """The median of so many rounds, after as many that warm up."""
    times = []
    for _ in range(2 * rounds):
        reset()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[rounds:])


def require_product(c: Matrix, a: Matrix, b: Matrix) -> None:
    """Checks the last row of a product."""
    numpy.testing.assert_allclose(c[-1], numpy.einsum("i,ij", a[-1], b), atol=1e-7)


def time_numpy(side: int) -> Timings:
    """NumPy's products. After the BLAS's part of the second, it copies one triangle to the other."""
    from scipy.linalg.blas import dsyrk

    a, b, c = random(side), random(side).copy(), random(side)
    yield "a @ b", median_seconds(lambda: a @ b, 2)
    require_product(a @ b, a, b)
    yield "a.T @ a", median_seconds(lambda: a.T @ a, 1)
    yield "its dsyrk", median_seconds(lambda: dsyrk(1.0, a, c=c, trans=1, lower=1, overwrite_c=1), 2)
    require_product(c, a.T, a)


def time_dgemm(side: int) -> Timings:
    """A square product in host memory."""
    a, b, c = random(side), random(side).copy("F"), numpy.zeros((side, side), order="F")
    rounds = 10 if side <= 4096 else 2
    yield (
        "dgemm",
        median_seconds(lambda: fortran("dgemm", "N", "N", *[side] * 3, 1.0, a, side, b, side, 0.0, c, side), rounds),
    )
    require_product(c, a, b)


def time_lapack(side: int) -> Timings:
    """LU and Cholesky. Preload the reference LAPACK ahead of each BLAS."""
    a, pivots, info = random(side), numpy.zeros(side, numpy.int32), numpy.zeros(1, numpy.int32)
    work, definite = a.copy("F"), a + a.T + side * numpy.eye(side)
    lu = median_seconds(
        lambda: fortran("dgetrf", side, side, work, side, pivots, info), 3, lambda: numpy.copyto(work, a)
    )
    yield "dgetrf", lu
    for triangle in "UL":
        reset = lambda: numpy.copyto(work, definite)  # noqa: E731
        yield (
            f"dpotrf {triangle}",
            median_seconds(lambda: fortran("dpotrf", triangle, side, work, side, info), 3, reset),
        )
    require_product(definite, numpy.tril(work), numpy.tril(work).T)


def time_scalapack(side: int) -> Timings:
    """LU on the ranks that mpirun starts, each with some blocks of columns. Preload ScaLAPACK too."""
    block, blacs = 512, ctypes.CDLL(None)
    rank, ranks, grid = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    blacs.Cblacs_pinfo(ctypes.byref(rank), ctypes.byref(ranks))
    blacs.Cblacs_get(-1, 0, ctypes.byref(grid))
    blacs.Cblacs_gridinit(ctypes.byref(grid), b"R", 1, ranks)
    cols = int((numpy.arange(side) // block % ranks.value == rank.value).sum())
    a, pivots = numpy.random.default_rng(rank.value).random((cols, side)).T, numpy.zeros(side + block, numpy.int32)
    a -= 0.5
    # The solution is all ones.
    b, info = a.sum(axis=1), numpy.zeros(1, numpy.int32)
    blacs.Cdgsum2d(grid, b"A", b" ", side, 1, ctypes.c_void_p(b.ctypes.data), side, -1, -1)
    of_a, of_b = (numpy.array([1, grid.value, side, n, block, block, 0, 0, side], numpy.int32) for n in (side, 1))
    start = time.perf_counter()
    fortran("pdgetrf", side, side, a, 1, 1, of_a, pivots, info)
    blacs.Cblacs_barrier(grid, b"A")
    seconds = time.perf_counter() - start
    fortran("pdgetrs", "N", side, 1, a, 1, 1, of_a, pivots, b, 1, 1, of_b, info)
    blacs.Cblacs_exit(0)
    if rank.value == 0:
        numpy.testing.assert_allclose(b, 1.0, atol=1e-5)
        yield "pdgetrf", seconds


WORK: dict[str, Callable[[int], Timings]]
WORK = {"numpy": time_numpy, "dgemm": time_dgemm, "lapack": time_lapack, "scalapack": time_scalapack}


def main() -> None:
    """Prints a table, or with no libraries times the work in this process."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=list(WORK))
    parser.add_argument("sides", help="such as 1024,4096")
    parser.add_argument("libraries", nargs="*", metavar="NAME=PATH")
    parser.add_argument("--launcher", default="", help="such as: mpirun -n 2 --bind-to none")
    arguments = parser.parse_args()
    if not arguments.libraries:
        for side in map(int, arguments.sides.split(",")):
            for name, seconds in WORK[arguments.work](side):
                print(f"time\t{name}, n = {side}\t{seconds}")
        return
    libraries = dict(library.split("=") for library in arguments.libraries)
    rows: dict[str, list[float]] = {}
    for path in libraries.values():
        command = ["env", f"LD_PRELOAD={path}", sys.executable, __file__, arguments.work, arguments.sides]
        said = subprocess.run(arguments.launcher.split() + command, stdout=subprocess.PIPE, text=True, check=True)
        for _, name, text in (line.split("\t") for line in said.stdout.splitlines() if line.startswith("time\t")):
            rows.setdefault(name, []).append(float(text))
    print("| work | " + " | ".join(f"{name}, ms" for name in libraries) + " | ratio |")
    print("|---|" + "--:|" * (len(libraries) + 1))
    for name, times in rows.items():
        ratio = min(times[1:], default=times[0]) / times[0]
        print(f"| {name} | " + " | ".join(f"{1e3 * seconds:.1f}" for seconds in times) + f" | {ratio:.2f} |")


if __name__ == "__main__":
    main()
