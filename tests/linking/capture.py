"""Makes the first call of the extension at the given path inside a PyTorch graph capture of the given mode."""

import ctypes
import sys

import torch

# An odd side, so that the product takes scratch.
SIDE = 2047


def main(path: str, mode: str) -> None:
    square = ctypes.CDLL(path).square
    square.argtypes, square.restype = [ctypes.c_uint64] * 4, ctypes.c_bool
    a = torch.ones(SIDE, SIDE, dtype=torch.float16, device="cuda")
    c, graph = torch.zeros_like(a), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode=mode):
        assert square(torch.cuda.current_stream().cuda_stream, a.data_ptr(), c.data_ptr(), SIDE)
        c += 1
    for value in (1, 0):
        a.fill_(value)
        graph.replay()
        assert bool((c == value * SIDE + 1).all())
    print(f"captured in mode {mode}")


if __name__ == "__main__":
    main(*sys.argv[1:])
