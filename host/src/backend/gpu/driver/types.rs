//! The driver's structures that are newer than `cust`'s bindings.

use cust::sys::CUstream;
use oxgemm_core::kernel::TensorMap;

/// `CUlaunchAttribute`.
#[repr(C, align(8))]
pub struct LaunchAttribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

impl LaunchAttribute {
    fn new(id: u32, fields: &[u32]) -> Self {
        Self { id, padding: 0, value: std::array::from_fn(|i| fields.get(i).copied().unwrap_or(0)) }
    }

    /// Clusters of `blocks`.
    pub fn cluster(blocks: u32) -> Self {
        Self::new(4, &[blocks, 1, 1])
    }

    /// Programmatic dependent launch (PDL): the kernel may start before the previous one ends, and itself waits for it.
    pub fn pdl() -> Self {
        Self::new(6, &[1])
    }
}

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: CUstream,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

/// `CUtensorMap`.
#[derive(Default)]
#[repr(C, align(64))]
pub struct AlignedTensorMap(pub TensorMap);
