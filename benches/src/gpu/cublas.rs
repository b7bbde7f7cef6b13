//! The peer. It is column-major, so it computes `Cᵀ = Bᵀ·Aᵀ` in the same memory.

use std::ffi::c_void;

use anyhow::{Result, ensure};
use cudarc::cublas::sys::{self, cublasComputeType_t, cublasMath_t, cublasOperation_t, cudaDataType_t};
use oxgemm::{Element, Gpu, GpuBuffer, OutputOf, Precision};
use oxgemm_core::ElementType;

use crate::shapes::{BenchShape, Operation, Routine};
use crate::workload::Workload;

/// What NVIDIA recommends for Hopper.
pub const WORKSPACE_BYTES: usize = 32 << 20;

/// cuBLAS reads a complex scalar as aligned to its whole size, which `Complex` is not.
#[repr(align(16))]
struct Aligned<S>(S);

pub struct Cublas {
    handle: sys::cublasHandle_t,
    emulates: bool,
    _workspace: GpuBuffer<u8>,
}

fn data_type(element: ElementType) -> cudaDataType_t {
    match element {
        ElementType::F16 => cudaDataType_t::CUDA_R_16F,
        ElementType::Bf16 => cudaDataType_t::CUDA_R_16BF,
        ElementType::F32 => cudaDataType_t::CUDA_R_32F,
        ElementType::F64 => cudaDataType_t::CUDA_R_64F,
        ElementType::C32 => cudaDataType_t::CUDA_C_32F,
        ElementType::C64 => cudaDataType_t::CUDA_C_64F,
        _ => unreachable!("benchmarks multiply elements"),
    }
}

impl Cublas {
    /// A handle on `gpu`'s stream, whose context must be current.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Self::with_workspace(gpu, WORKSPACE_BYTES)
    }

    /// One that emulates `f32` and `f64` wherever it can. Where it cannot, it runs natively.
    pub fn emulating(gpu: &Gpu) -> Result<Self> {
        let mut cublas = Self::with_workspace(gpu, super::EMULATION_BYTES)?;
        // SAFETY: the handle is valid.
        unsafe {
            sys::cublasSetEmulationStrategy(
                cublas.handle,
                sys::cublasEmulationStrategy_t::CUBLAS_EMULATION_STRATEGY_EAGER,
            )
        }
        .result()?;
        cublas.emulates = true;
        Ok(cublas)
    }

    fn with_workspace(gpu: &Gpu, bytes: usize) -> Result<Self> {
        // SAFETY: loading cuBLAS has no conditions.
        ensure!(unsafe { sys::is_culib_present() }, "cannot load cuBLAS; put libcublas.so.13 on LD_LIBRARY_PATH");
        let (handle, workspace) = (cudarc::cublas::result::create_handle()?, gpu.zeros::<u8>(bytes)?);
        // SAFETY: the workspace, and with it the stream, lives as long as the handle.
        unsafe {
            sys::cublasSetStream_v2(handle, gpu.raw_stream().cast()).result()?;
            sys::cublasSetWorkspace_v2(handle, workspace.raw_ptr() as *mut c_void, bytes).result()?;
            // Accumulators stay in `f32`, as ours do.
            sys::cublasSetMathMode(handle, cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION).result()?;
        }
        Ok(Self { handle, emulates: false, _workspace: workspace })
    }

    pub fn version(&self) -> Result<String> {
        let mut version = 0;
        // SAFETY: writes one integer.
        unsafe { sys::cublasGetVersion_v2(self.handle, &mut version) }.result()?;
        Ok(format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100))
    }

    /// cuBLAS has no batched or 16-bit GEAM, and never narrows `f32`.
    pub fn supports(shape: &BenchShape, input: ElementType, output: ElementType) -> bool {
        match shape.op() {
            Operation::Gemm => input.is_half() || !output.is_half(),
            Operation::Geam | Operation::Copy => shape.batch() == 1 && input == output && !input.is_half(),
        }
    }

    /// As [`Workload::run`], with the routine that its shape has. Our lower triangle is its upper one.
    pub fn run_routine<T: Element, O: OutputOf<T>>(
        &self,
        workload: &Workload<'_, T, O>,
        a: &GpuBuffer<T>,
        c: &mut GpuBuffer<O>,
        offsets: [usize; 3],
    ) -> Result<()> {
        use sys::cublasFillMode_t::{CUBLAS_FILL_MODE_LOWER as LOWER, CUBLAS_FILL_MODE_UPPER as UPPER};
        use sys::cublasOperation_t::{CUBLAS_OP_N as PLAIN, CUBLAS_OP_T as TRANSPOSED};
        let (shape, handle, is_transposed) = (workload.shape, self.handle, workload.shape.is_transposed(0));
        let (a, c) =
            (a.raw_ptr() as usize + offsets[0] * size_of::<T>(), c.raw_ptr() as usize + offsets[2] * size_of::<O>());
        let ([m, n, k], scalars) = (
            [shape.m(), shape.n(), shape.k()].map(|size| size as i32),
            [1.0, workload.beta].map(|value| Aligned(T::scalar(value))),
        );
        let [alpha, beta]: [*const c_void; 2] = scalars.each_ref().map(|scalar| (&raw const scalar.0).cast());
        let (right, stored) = (sys::cublasSideMode_t::CUBLAS_SIDE_RIGHT, sys::cublasDiagType_t::CUBLAS_DIAG_NON_UNIT);
        macro_rules! run {
            ($syrk:ident, $trsm:ident) => {
                if shape.routine == Some(Routine::Syrk) {
                    let (op, lda) = if is_transposed { (PLAIN, m) } else { (TRANSPOSED, k) };
                    sys::$syrk(handle, UPPER, op, m, k, alpha.cast(), a as _, lda, beta.cast(), c as _, m)
                } else {
                    let (op, fill) = if is_transposed { (TRANSPOSED, LOWER) } else { (PLAIN, UPPER) };
                    sys::$trsm(handle, right, fill, op, stored, n, m, alpha.cast(), a as _, m, c as _, n)
                }
            };
        }
        // SAFETY: the buffers hold the shape's operands at these offsets.
        let status = unsafe {
            match T::ELEMENT_TYPE {
                ElementType::F64 => run!(cublasDsyrk_v2, cublasDtrsm_v2),
                ElementType::C32 => run!(cublasCsyrk_v2, cublasCtrsm_v2),
                ElementType::C64 => run!(cublasZsyrk_v2, cublasZtrsm_v2),
                _ => run!(cublasSsyrk_v2, cublasStrsm_v2),
            }
        };
        Ok(status.result()?)
    }

    /// As [`Workload::run`], but a product is whole, and reads the same memory twice if it stands for `syrk`.
    pub fn run<T: Element, O: OutputOf<T>>(
        &self,
        workload: &Workload<'_, T, O>,
        inputs: &[GpuBuffer<T>; 2],
        c: &mut GpuBuffer<O>,
        offsets: [usize; 3],
    ) -> Result<()> {
        let shape = workload.shape;
        // A copy is a sum whose second term is A again, with a zero beta.
        let [(a, op_a, lda), (b, op_b, ldb)] = [0, usize::from(shape.op() != Operation::Copy)].map(|i| {
            let buffer = if shape.routine.is_some() { 0 } else { i };
            let (address, [rows, cols]) =
                (inputs[buffer].raw_ptr() as usize + offsets[buffer] * size_of::<T>(), shape.dimensions()[i]);
            let (op, pitch) = if shape.is_transposed(i) {
                (cublasOperation_t::CUBLAS_OP_T, rows)
            } else {
                (cublasOperation_t::CUBLAS_OP_N, cols)
            };
            (address as *const c_void, op, pitch as i32)
        });
        let c = (c.raw_ptr() as usize + offsets[2] * size_of::<O>()) as *mut c_void;
        let beta = if shape.op() == Operation::Geam { 1.0 } else { workload.beta };
        let scalars = [1.0, beta].map(|value| Aligned(T::scalar(value)));
        let [alpha, beta]: [*const c_void; 2] = scalars.each_ref().map(|scalar| (&raw const scalar.0).cast());
        let [batch, m, n, k] = [shape.batch(), shape.m(), shape.n(), shape.k()].map(|size| size as i32);
        let [a_pitch, b_pitch, c_pitch] = shape.dimensions().map(|[rows, cols]| (rows * cols) as i64);
        let (input, output) = (data_type(T::ELEMENT_TYPE), data_type(O::ELEMENT_TYPE));
        let compute = match T::ELEMENT_TYPE {
            _ if shape.precision() == Precision::Tf32 => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
            ElementType::F32 if self.emulates => cublasComputeType_t::CUBLAS_COMPUTE_32F_EMULATED_16BFX9,
            ElementType::F64 if self.emulates => cublasComputeType_t::CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT,
            ElementType::F64 | ElementType::C64 => cublasComputeType_t::CUBLAS_COMPUTE_64F,
            _ => cublasComputeType_t::CUBLAS_COMPUTE_32F,
        };
        let (handle, algorithm) = (self.handle, sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT);
        macro_rules! geam {
            ($function:ident) => {
                sys::$function(
                    handle,
                    op_a,
                    op_b,
                    n,
                    m,
                    alpha.cast(),
                    a.cast(),
                    lda,
                    beta.cast(),
                    b.cast(),
                    ldb,
                    c.cast(),
                    n,
                )
            };
        }
        // SAFETY: the buffers hold the shape's operands at these offsets.
        let status = unsafe {
            match (shape.op(), T::ELEMENT_TYPE) {
                (Operation::Gemm, _) if batch == 1 => sys::cublasGemmEx(
                    handle, op_b, op_a, n, m, k, alpha, b, input, ldb, a, input, lda, beta, c, output, n, compute,
                    algorithm,
                ),
                (Operation::Gemm, _) => sys::cublasGemmStridedBatchedEx(
                    handle, op_b, op_a, n, m, k, alpha, b, input, ldb, b_pitch, a, input, lda, a_pitch, beta, c,
                    output, n, c_pitch, batch, compute, algorithm,
                ),
                (_, ElementType::F64) => geam!(cublasDgeam),
                (_, ElementType::C32) => geam!(cublasCgeam),
                (_, ElementType::C64) => geam!(cublasZgeam),
                (_, _) => geam!(cublasSgeam),
            }
        };
        Ok(status.result()?)
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        let _ = unsafe { cudarc::cublas::result::destroy_handle(self.handle) };
    }
}
