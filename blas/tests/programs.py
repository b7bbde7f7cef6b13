"""Runs programs that know nothing of oxgemm with its BLAS preloaded, and checks that they pass and that their calls reach it.

Most are Debian's: libblas-test, liblapack-test and scalapack-mpi-test. OXGEMM_DEVICE=gpu has every call go to the GPU.
"""

import argparse
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
REAL = ["gemm", "symm", "syrk", "syr2k", "trmm", "trsm"]
COMPLEX = [*REAL, "hemm", "herk", "her2k"]


@dataclass
class Programs:
    """The library, and the folder that has Debian's blas, lapack and scalapack."""

    library: Path
    debian: Path
    types: str

    def run(
        self, command: list[str], reaches: Iterable[str], text: str = "", files: dict[str, str] | None = None
    ) -> str:
        """What a command says and leaves in its .out files, given text and files to read. It must call those routines."""
        # OpenBLAS's own LAPACK would bypass the preload.
        path = [str(self.debian / "blas"), str(self.debian / "lapack"), os.environ.get("LD_LIBRARY_PATH", "")]
        variables = {"LD_PRELOAD": str(self.library), "OXGEMM_BLAS_REPORT": "1", "LD_LIBRARY_PATH": ":".join(path)}
        with tempfile.TemporaryDirectory() as folder:
            for name, content in (files or {}).items():
                Path(folder, name).write_text(content)
            done = subprocess.run(
                command, input=text, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=600
            )
            said = done.stdout + done.stderr + "".join(file.read_text() for file in Path(folder).glob("*.out"))
        require(done.returncode == 0, f"{command} ended with {done.returncode}", said)
        device = "GPU" if os.environ.get("OXGEMM_DEVICE") == "gpu" else ""
        for routine in reaches:
            require(bool(re.search(rf"^{routine} +{device}", said, re.M)), f"{routine} was never called", said)
        return said

    def netlib(self) -> None:
        """The testers of the Fortran and the C interface. They exit with 0 whatever happens, and take sizes up to 65."""
        for letter in self.types:
            routines = [letter + name for name in (COMPLEX if letter in "cz" else REAL)]
            for program, data, passes in [
                (f"xblat3{letter}", f"{letter}blat3.in", 2),
                (f"x{letter}cblat3", f"{letter}in3", 3),
            ]:
                text = (self.debian / "blas" / data).read_text()
                text = re.sub(r"^(\d+ ){6,} *VALUES OF N", "0 1 2 7 33 65", text, flags=re.M)
                said = self.run([str(self.debian / "blas" / program)], routines, text)
                has_passed = said.count("PASSED") == passes * len(routines) and " 33 " in said
                require(has_passed and not re.search("FAIL|SUSPECT|ILLEGAL|FATAL", said), f"{program} failed", said)

    def lapack(self) -> None:
        """LAPACK's tests of LU, Cholesky, QR and triangular matrices, at a size that takes their blocked paths."""
        for letter in self.types:
            sizes = "3\n1 10 132\n" * 2 + "1\n15\n2\n3 32\n0 1\n1\n50\n30.0\nT\nT\nT\n"
            paths = "".join(f"{letter.upper()}{path}\n" for path in ["GE   11", "PO    9", "TR   18", "QR    8"])
            routines = [letter + name for name in ["gemm", "trsm", "trmm", "herk" if letter in "cz" else "syrk"]]
            said = self.run([str(self.debian / "lapack" / f"xlintst{letter}")], routines, f"Title\n{sizes}{paths}")
            require(said.count("passed the threshold") == 6 and "failed" not in said, "LAPACK failed", said)

    def scalapack(self) -> None:
        """ScaLAPACK's LU and Cholesky, on two ranks."""
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]
        rest = "2\n16 96\n1\n3\n1\n3\n2\n1 2\n2 1\n3.0\nF\n"
        for letter in self.types:
            update = "herk" if letter in "cz" else "syrk"
            for program, data, text, routines in [
                ("lu", "LU.dat", "2\n57 300\n57 300\n", ["gemm", "trsm"]),
                ("llt", "LLT.dat", "'L'\n2\n57 300\n", [update, "trsm"]),
            ]:
                command = [*mpirun, str(self.debian / "scalapack/openmpi-tests" / f"x{letter}{program}")]
                files = {data: f"'Title'\n'Machine'\n'unused'\n6\n{text}{rest}"}
                said = self.run(command, [letter + name for name in routines], files=files)
                has_passed = " 8 tests completed and passed" in said and said.count("oxgemm-blas in process") == 2
                require(has_passed, f"ScaLAPACK's {program} failed", said)

    def python(self) -> None:
        """NumPy and SciPy, with a fork."""
        self.run([sys.executable, str(HERE / "with_numpy.py")], ["dgemm", "dsyrk", "zgemm", "dsymm", "zhemm", "dtrsm"])

    def linked(self) -> None:
        """A program in C that links the library, and one that never calls it."""
        self.run(["true"], [])
        with tempfile.TemporaryDirectory() as folder:
            program = str(Path(folder, "linked"))
            subprocess.run(["cc", "-Wall", "-Werror", "-o", program, HERE / "linked.c", self.library], check=True)
            said = self.run([program], ["dgemm", "dgemmt", "zomatcopy", "sgemm_batch_strided"])
            for precision, is_known in [(" Emulated", True), ("tf32", False)]:
                variables = os.environ | {"OXGEMM_BLAS_PRECISION": precision}
                done = subprocess.run([program], env=variables, cwd=folder, capture_output=True, text=True)
                is_refused = done.returncode != 0 and "OXGEMM_BLAS_PRECISION" in done.stderr
                require(done.returncode == 0 if is_known else is_refused, f"{precision} was mistaken", done.stderr)
        require("On entry to cblas_dgemm parameter number  9" in said, "a bad argument went unreported", said)


def require(holds: bool, fault: str, said: str) -> None:
    """Ends with a fault, and what the program said, unless a condition holds."""
    if not holds:
        sys.exit(f"{said}\n{fault}")


def main() -> None:
    """Runs the kinds of program that are named, or all."""
    kinds: list[Callable[[Programs], None]]
    kinds = [Programs.linked, Programs.netlib, Programs.lapack, Programs.scalapack, Programs.python]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--only", nargs="+", choices=[kind.__name__ for kind in kinds])
    parser.add_argument("--types", default="sdcz", help="the letters of those to test")
    parser.add_argument("--debian", type=Path, default=Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or ""))
    arguments = parser.parse_args()
    for kind in kinds:
        if arguments.only is None or kind.__name__ in arguments.only:
            kind(Programs(arguments.library.resolve(), arguments.debian.resolve(), arguments.types))
            print(f"{kind.__name__}: passed", flush=True)


if __name__ == "__main__":
    main()
