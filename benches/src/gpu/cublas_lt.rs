//! The peer for fused products. Like cuBLAS, it computes `Cᵀ = Bᵀ·Aᵀ` in the same memory.

use std::ffi::c_void;
use std::ptr;

use anyhow::{Context, Result, ensure};
use cudarc::cublaslt::result;
use cudarc::cublaslt::sys::{self, cublasLtMatmulDescAttributes_t as Setting, cudaDataType_t};
use oxgemm::{Element, Gpu, GpuBuffer, OutputOf};
use oxgemm_core::ElementType;

use super::cublas::WORKSPACE_BYTES;
use crate::workload::Workload;

/// cuBLASLt's first choice of kernel for one workload, with a bias and `GeluTanh`.
pub struct CublasLt {
    handle: sys::cublasLtHandle_t,
    operation: sys::cublasLtMatmulDesc_t,
    /// Those of B, A and C.
    layouts: [sys::cublasLtMatrixLayout_t; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
    workspace: GpuBuffer<f32>,
    stream: *mut c_void,
}

fn data_type(element: ElementType) -> Result<cudaDataType_t> {
    let known = [cudaDataType_t::CUDA_R_16F, cudaDataType_t::CUDA_R_16BF, cudaDataType_t::CUDA_R_32F];
    known.get(element as usize).copied().with_context(|| format!("cuBLASLt fuses nothing with {element}"))
}

impl CublasLt {
    /// Works on `gpu`'s stream, whose context must be current. `bias` must outlive the calls.
    pub fn new<T: Element, O: OutputOf<T>>(
        gpu: &Gpu,
        workload: &Workload<'_, T, O>,
        bias: &GpuBuffer<O>,
    ) -> Result<Self> {
        let shape = workload.shape;
        let is_supported = shape.batch() == 1 && shape.precision() == oxgemm::Precision::Full;
        ensure!(is_supported, "fused products are compared singly, without TF32");
        let layout = |role: usize, element: ElementType| -> Result<_> {
            let [rows, cols] = shape.dimensions()[role].map(|len| len as u64);
            let [line, lines] = if shape.is_transposed(role) { [rows, cols] } else { [cols, rows] };
            Ok(result::create_matrix_layout(data_type(element)?, line, lines, line as i64)?)
        };
        let layouts @ [b, a, c] =
            [layout(1, T::ELEMENT_TYPE)?, layout(0, T::ELEMENT_TYPE)?, layout(2, O::ELEMENT_TYPE)?];
        let (handle, preference) = (result::create_handle()?, result::create_matmul_pref()?);
        let operation =
            result::create_matmul_desc(sys::cublasComputeType_t::CUBLAS_COMPUTE_32F, cudaDataType_t::CUDA_R_32F)?;
        let settings = [
            (Setting::CUBLASLT_MATMUL_DESC_TRANSA, shape.is_transposed(1).into(), 4),
            (Setting::CUBLASLT_MATMUL_DESC_TRANSB, shape.is_transposed(0).into(), 4),
            (Setting::CUBLASLT_MATMUL_DESC_EPILOGUE, sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_GELU_BIAS as u64, 4),
            (Setting::CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.raw_ptr(), 8),
        ];
        // SAFETY: each setting has that many bytes, which are the first of a little-endian number.
        let algorithm = unsafe {
            for (setting, value, bytes) in settings {
                result::set_matmul_desc_attribute(operation, setting, (&raw const value).cast(), bytes)?;
            }
            let most = sys::cublasLtMatmulPreferenceAttributes_t::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
            result::set_matmul_pref_attribute(preference, most, ptr::from_ref(&WORKSPACE_BYTES).cast(), 8)?;
            let found = result::get_matmul_algo_heuristic(handle, operation, b, a, c, c, preference);
            result::destroy_matmul_pref(preference)?;
            found?.algo
        };
        let workspace = gpu.zeros(WORKSPACE_BYTES / 4)?;
        Ok(Self { handle, operation, layouts, algorithm, workspace, stream: gpu.raw_stream() })
    }

    /// As [`Workload::run`], for the workload that it was made for.
    pub fn run<T: Element, O: OutputOf<T>>(
        &self,
        workload: &Workload<'_, T, O>,
        inputs: &[GpuBuffer<T>; 2],
        c: &mut GpuBuffer<O>,
        offsets: [usize; 3],
    ) -> Result<()> {
        let [a, b] = [0, 1].map(|i| (inputs[i].raw_ptr() as usize + offsets[i] * size_of::<T>()) as *const c_void);
        let c = (c.raw_ptr() as usize + offsets[2] * size_of::<O>()) as *mut c_void;
        let (scalars, [b_at, a_at, c_at]) = ([1.0, workload.beta as f32], self.layouts);
        let [alpha, beta] = scalars.each_ref().map(|scalar| ptr::from_ref(scalar).cast());
        let (Self { handle, operation, algorithm, .. }, workspace) = (self, self.workspace.raw_ptr() as *mut c_void);
        // SAFETY: the buffers hold the shape's operands at these offsets.
        Ok(unsafe {
            result::matmul(
                *handle,
                *operation,
                alpha,
                beta,
                b,
                b_at,
                a,
                a_at,
                c,
                c_at,
                c,
                c_at,
                algorithm,
                workspace,
                WORKSPACE_BYTES,
                self.stream.cast(),
            )
        }?)
    }
}

impl Drop for CublasLt {
    fn drop(&mut self) {
        // SAFETY: none is used again.
        let _ = unsafe {
            let layouts = self.layouts.map(|layout| result::destroy_matrix_layout(layout));
            (layouts, result::destroy_matmul_desc(self.operation), result::destroy_handle(self.handle))
        };
    }
}
