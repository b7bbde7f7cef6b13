"""Checks NumPy's and SciPy's calls of the BLAS against plain loops, in this process and in children of a fork."""

import multiprocessing
import os

import numpy
from scipy.linalg import blas


def check(seed: int) -> int:
    """Multiplies and solves with small integers, for which every sum is exact. It returns the seed."""
    draw = numpy.random.default_rng(seed).integers
    a, b = (draw(-3, 4, (300, 300)) + 1j * draw(-3, 4, (300, 300)) for _ in range(2))
    x, y = a.real.copy(), b.real.copy()
    symmetric, lower = numpy.triu(x) + numpy.triu(x, 1).T, numpy.tril(x, -1) + 7 * numpy.eye(300)
    hermitian = numpy.tril(a, -1) + numpy.tril(a, -1).conj().T + numpy.diag(x.diagonal())
    unset = numpy.zeros((300, 300), complex)
    unset.imag[numpy.diag_indices(300)] = numpy.nan
    update = blas.zherk(1.0, a, beta=2.0, c=unset)
    for found, factors in [
        (update + numpy.triu(update, 1).conj().T, (a, a.conj().T)),
        (x @ y[:, :77], (x, y[:, :77])),
        (x.T @ x, (x.T, x)),
        (a @ b.T, (a, b.T)),
        (blas.dsymm(1.0, x, y), (symmetric, y)),
        (blas.dsymm(1.0, x, y[:5], side=1), (y[:5], symmetric)),
        (blas.zhemm(1.0, a, b, lower=1), (hermitian, b)),
        (blas.zhemm(1.0, a, b[:40], side=1, lower=1), (b[:40], hermitian)),
    ]:
        numpy.testing.assert_array_equal(found, numpy.einsum("ij,jk", *factors))
    numpy.testing.assert_array_equal(blas.dtrsm(1.0, lower, numpy.einsum("ij,jk", lower, y), lower=1), y)
    return seed


if __name__ == "__main__":
    for has_called in (False, True):
        with multiprocessing.get_context("fork").Pool(2) as pool:
            # A child cannot use its parent's GPU, and says so if it is forced to.
            seeds = [] if has_called and os.environ.get("OXGEMM_DEVICE") == "gpu" else [1, 2]
            assert pool.map_async(check, seeds).get(timeout=300) == seeds
        check(0)
