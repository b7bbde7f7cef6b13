//! What the planner knows of a GPU.

use oxgemm_core::kernel::{Target, Variant};
use oxgemm_core::ptx::Arch;

/// What the planner knows of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceProps {
    /// The compute capability, as 10·major + minor.
    pub capability: u32,
    /// The driver's CUDA version, as 1000·major + 10·minor.
    pub driver: u32,
    /// How many there are.
    pub multiprocessors: u32,
    /// The most shared memory that one block may have.
    pub shared_bytes: u32,
    /// How many times faster `f32` arithmetic is than `f64`.
    pub f64_ratio: u32,
    /// The most bytes that its memory moves in one of the multiprocessors' clocks.
    pub memory_bytes: u32,
}

/// Some GPUs as NVIDIA describes them, for tests and benchmarks. A real one is always asked.
#[allow(missing_docs)]
impl DeviceProps {
    pub const T4: Self = Self::of(75, 11040, 40, 64, 32, 201);
    pub const A100: Self = Self::of(80, 12000, 108, 163, 2, 1446);
    pub const RTX_4090: Self = Self::of(89, 12040, 128, 99, 64, 400);
    pub const H100: Self = Self::of(90, 13000, 132, 227, 2, 1693);
    pub const H200: Self = Self { memory_bytes: 2431, ..Self::H100 };
    pub const B200: Self = Self::of(100, 13000, 148, 227, 2, 3900);
    pub const RTX_5090: Self = Self::of(120, 12080, 170, 99, 64, 744);
    pub const NAMED: [(&str, Self); 7] = [
        ("t4", Self::T4),
        ("a100", Self::A100),
        ("rtx4090", Self::RTX_4090),
        ("h100", Self::H100),
        ("h200", Self::H200),
        ("b200", Self::B200),
        ("rtx5090", Self::RTX_5090),
    ];

    const fn of(capability: u32, driver: u32, count: u32, shared_kib: u32, f64_ratio: u32, memory_bytes: u32) -> Self {
        Self { capability, driver, multiprocessors: count, shared_bytes: shared_kib * 1024, f64_ratio, memory_bytes }
    }
}

impl DeviceProps {
    /// What modules are specialised for.
    pub fn arch(&self) -> Arch {
        Arch::of(self.capability, self.driver)
    }

    /// Whether `f64` is built for speed. Other GPUs have its tensor-core instructions too, but gain nothing by them.
    pub fn has_fast_f64(&self) -> bool {
        self.f64_ratio <= 2
    }

    /// The multiprocessors that clusters of `len` blocks can all use at once. A cluster lies within one of the GPU's
    /// uneven groups of them, so of a Hopper's 132, clusters of 3 get 117 and larger ones 120.
    pub(crate) fn multiprocessors_in_clusters(&self, len: u32) -> u32 {
        let of_132 = match len {
            ..=2 => 132,
            3 => 117,
            _ => 120,
        };
        (self.multiprocessors * of_132 / 132).max(1)
    }

    /// Whether it is a Hopper that runs its own kernels, and no slice of one.
    pub fn is_whole_hopper(&self) -> bool {
        self.runs(&Target::HOPPER) && self.multiprocessors >= 100
    }

    /// Whether this GPU and its driver run PTX for `target`.
    pub fn runs(&self, target: &Target) -> bool {
        let [lowest, highest] = target.capabilities;
        (lowest..=highest).contains(&self.capability) && self.driver >= target.driver
    }

    /// Whether `variant` runs on this GPU at all.
    pub fn supports(&self, variant: &Variant) -> bool {
        self.runs(&variant.target) && self.shared_bytes >= variant.shared_bytes
    }
}
