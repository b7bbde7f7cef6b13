//! Dense matrix products and sums, on an NVIDIA GPU where there is one and on every CPU core where not.
//!
//! - [`Gemm`]: `C = alpha·A·B + beta·C`, or with all its settings `C = activation(alpha·A·B + beta·addend + bias)`
//! - [`Gemm::scaled`]: the same for FP8 or `i8` inputs with scales, which [`Quantize`] makes
//! - [`Gemm::linear`]: the same for a layer's [`Weights`], in any format of a checkpoint's
//! - [`Geam`]: `C = alpha·A + beta·B`
//! - [`Trsm`] and [`Trmm`]: `B = alpha·A⁻¹·B` and `B = alpha·A·B`, for a triangular A
//!
//! ```
//! use oxgemm::{Layout, MatMut, MatRef};
//!
//! let (a, mut c) = ([1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [0.0; 4]);
//! let a = MatRef::new(&a, Layout::row_major(2, 3))?;
//! oxgemm::gemm(1.0, a, a.t(), 0.0, MatMut::new(&mut c, Layout::row_major(2, 2))?)?;
//! assert_eq!(c, [14.0, 32.0, 32.0, 77.0]);
//! # Ok::<(), oxgemm::Error>(())
//! ```
//!
//! A [`Layout`] says where elements lie. A view, [`MatRef`] or [`MatMut`], joins a layout to memory. A builder takes
//! views and runs on a [`Device`]: [`Cpu`], [`Auto`] or, with feature `gpu`, `Gpu`.
//!
//! # What every call promises
//!
//! - A zero scalar drops its term. With `beta = 0`, C's old value is not read and may be uninitialised. With
//!   `alpha = 0`, a NaN in A or B does not leak. Otherwise NaN and infinity propagate as in IEEE arithmetic.
//! - `k = 0` drops the product. An empty C or batch succeeds and touches nothing.
//! - Inputs take any strides, and any address that is valid for their type. Alignment only selects the path.
//! - Nothing but C's elements is written, so the gaps may be another thread's. A refused call leaves C as it was.
//! - Accumulators have at least [`Element::Scalar`]'s precision, and are rounded to C's type once. Inputs keep all
//!   their bits, unless a [`Precision`] permits less. [`Gemm::scaled`] says what FP8 tensor cores keep.
//! - The same [`Plan`] on the same data gives the same bits. On the CPU they do not depend on the number of threads.
//! - Batch entries pair up in order, innermost axis first. An input with one entry serves the whole batch.
//!   Alpha and beta may differ from entry to entry, and a zero among them drops that entry's term.
//! - A call of more than 2⁵⁶ multiply-adds is refused.
//!
//! # Features
//!
//! - `gpu` adds `Gpu`, `GpuBuffer` and `Tuning`. On x86-64 Linux it builds with no CUDA toolkit if
//!   `CUDA_LIBRARY_PATH=/` is set, and the program starts with no driver. Other systems need the toolkit.
//! - `link-driver` links the driver as usual. A program needs it only if another of its crates links the driver too,
//!   and its linker is gold or mold.
//! - `ndarray-0_17`, `nalgebra-0_35` and `faer-0_24` convert those crates' matrices to [`MatRef`] and [`MatMut`] with
//!   `From`, and back with `TryFrom`. Nothing is copied. An `ndarray`'s last two axes are the matrix, any before them
//!   the batch, and a lone axis a row. `Ix6` and `IxDyn` need `TryFrom` both ways, since a view has only three batch
//!   axes.

// Each of these imports only those below it.
mod api;

mod backend;

#[cfg(any(feature = "gpu", all(feature = "_shapes", not(any(test, doctest)))))]
#[cfg_attr(not(feature = "gpu"), allow(dead_code, unused_imports))]
mod tuning;

mod lower;

mod view;

mod error;

pub use oxgemm_core::epilogue::{Activation, Gate};
pub use oxgemm_core::problem::Triangle;
pub use oxgemm_core::weights::GgufType;
pub use oxgemm_core::{Element, OutputOf, Quantized, Storable, bf16, c32, c64, f8e4m3, f8e5m2, f16};

pub use crate::api::decode_rows::DecodeRows;
pub use crate::api::geam::{Geam, geam};
pub use crate::api::gemm::{Gemm, gemm};
pub use crate::api::quantize::Quantize;
pub use crate::api::settings::{Precision, Rounding};
pub use crate::api::triangular::{Trmm, Trsm};
pub use crate::backend::auto::Auto;
pub use crate::backend::cpu::Cpu;
pub use crate::backend::device::Device;
#[cfg(feature = "gpu")]
pub use crate::backend::gpu::{Gpu, GpuBuffer, TuningReport};
pub use crate::backend::plan::Plan;
pub use crate::error::{Error, ErrorKind};
#[cfg(feature = "gpu")]
pub use crate::tuning::{Shape, Tuning};
pub use crate::view::layout::Layout;
pub use crate::view::mat::{MatMut, MatRef};
pub use crate::view::scaled::Scaled;
pub use crate::view::storage::{Host, OnGpu, Storage, StorageMut};
pub use crate::view::weights::Weights;
pub use crate::view::weights_ref::WeightsRef;

/// Hooks for this project's tests and benchmarks. They are internal, and exempt from the compatibility promise.
#[doc(hidden)]
pub mod oxgemm_internal {
    pub use crate::backend::cpu::force_instruction_set;
    #[cfg(feature = "gpu")]
    pub use crate::backend::gpu::hook as cost;
    #[cfg(feature = "gpu")]
    pub use crate::backend::gpu::{DeviceProps, Graph, Overrides, force, impersonate};
    #[cfg(all(feature = "_shapes", not(any(test, doctest))))]
    pub use crate::tuning::{
        list::parse_classified,
        shape::{Operation, Shape, default_output, element_type, type_name},
    };
    pub use crate::view::sample::{SampleArrays, SampleWeights};
}
