//! The driver's library, the calls that are newer than `cust`'s bindings, and the meaning of its error codes.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;

use cust::error::CudaError;
use cust::sys::{CUfunction, CUstream};
use libloading::Library;
use oxgemm_core::ElementType;
use oxgemm_core::params::TensorMap;

use crate::error::{Error, ErrorKind};

const LIBRARY_NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
const NO_DEVICE: u32 = 100;
const NOT_FOUND: u32 = 500;

// SAFETY: the driver's initialisers have no conditions.
static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new(LIBRARY_NAME) }.ok());

thread_local! {
    /// The true code of this thread's last failure, which `cust` may have no name for.
    pub static LAST_FAILURE: Cell<Option<u32>> = const { Cell::new(None) };
}

/// A function of the driver, or the code to fail with.
///
/// # Safety
/// `F` must be its type.
pub unsafe fn lookup<F: Copy>(name: &str) -> Result<F, u32> {
    // SAFETY: the caller's. The library is never unloaded, so the pointer outlives its `Symbol`.
    unsafe { LIBRARY.as_ref().ok_or(NO_DEVICE)?.get::<F>(name) }.map(|function| *function).map_err(|_| NOT_FOUND)
}

/// Calls a driver function that is looked up on first use, and yields its raw code. For use in an `unsafe` block.
macro_rules! call_late {
    ($name:ident($($argument:ident: $type:ty),*)) => {{
        type Function = unsafe extern "C" fn($($type),*) -> u32;
        static FUNCTION: std::sync::OnceLock<Result<Function, u32>> = std::sync::OnceLock::new();
        match *FUNCTION.get_or_init(|| $crate::gpu::driver::lookup(stringify!($name))) {
            Ok(function) => function($($argument),*),
            Err(code) => code,
        }
    }};
}
#[cfg(forward_driver)]
pub(crate) use call_late;

/// Calls a driver function through `cust`'s bindings, and yields a `Result`. For use in an `unsafe` block.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        match cust::sys::$name($($argument),*) as u32 {
            0 => Ok(()),
            code => Err($crate::gpu::driver::failure_in_cust(stringify!($name), code)),
        }
    };
}
pub(crate) use call;

/// Converts `cust`'s errors, whose own `Display` panics without a driver.
pub fn during(action: &'static str) -> impl Fn(CudaError) -> Error {
    move |error| failure_in_cust(action, error as u32)
}

pub fn failure_in_cust(action: &str, code: u32) -> Error {
    failure(action, LAST_FAILURE.take().unwrap_or(code))
}

#[cold]
fn failure(action: &str, code: u32) -> Error {
    if LIBRARY.is_none() {
        let remedy = "install NVIDIA's driver, or use `Cpu` or `Auto`";
        return Error::new(
            ErrorKind::NoGpu,
            format_args!("there is no GPU driver ({LIBRARY_NAME} did not load); {remedy}"),
        );
    }
    let (kind, remedy) = match code {
        2 => (ErrorKind::OutOfMemory, "free some of the GPU's memory, or work in smaller parts"),
        34 => (ErrorKind::NoGpu, "the toolkit's stub stands in for the driver: take it off LD_LIBRARY_PATH"),
        46 => (ErrorKind::NoGpu, "another process has the GPU to itself: wait, or choose another"),
        NO_DEVICE => (ErrorKind::NoGpu, "no GPU is visible: check `nvidia-smi` and CUDA_VISIBLE_DEVICES"),
        35 | 221 | 222 | NOT_FOUND | 803 | 804 => (ErrorKind::NoGpu, "update or reinstall the driver"),
        700..=719 => (ErrorKind::Driver, "queued work failed: check any raw views, and restart the process"),
        900..=908 => (ErrorKind::Driver, "end the graph capture, and make only calls on GPU views within one"),
        _ => (ErrorKind::Driver, "check the GPU and its driver with `nvidia-smi`"),
    };
    let mut name: *const c_char = std::ptr::null();
    let out = &raw mut name;
    // SAFETY: on success the driver points `name` at a static C string.
    let name = unsafe {
        let known = call_late!(cuGetErrorName(code: u32, out: *mut *const c_char)) == 0 && !name.is_null();
        if known { CStr::from_ptr(name).to_string_lossy() } else { "unknown".into() }
    };
    Error::new(kind, format_args!("{action} failed with CUDA error {code} ({name}); {remedy}"))
}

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

    /// Whether the kernel may start before the stream's previous one ends. It must then wait for that one itself.
    pub fn early_start(allowed: bool) -> Self {
        Self::new(6, &[allowed.into()])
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

/// Launches a kernel with attributes.
///
/// # Safety
/// As for `cuLaunchKernelEx`.
pub unsafe fn launch_kernel_ex(
    config: &LaunchConfig,
    kernel: CUfunction,
    params: &mut [*mut c_void],
) -> Result<(), Error> {
    let (config, params, extra) = (&raw const *config, params.as_mut_ptr(), std::ptr::null_mut());
    // SAFETY: the caller's.
    let code = unsafe {
        call_late!(cuLaunchKernelEx(
            config: *const LaunchConfig, kernel: CUfunction, params: *mut *mut c_void, extra: *mut *mut c_void
        ))
    };
    if code == 0 { Ok(()) } else { Err(failure("cuLaunchKernelEx", code)) }
}

/// The map for copying boxes of `lines` lines of `line_len` elements, 64 or 128 bytes, swizzled over a whole line.
///
/// It copies 16-bit elements as they are, and rounds `f32` to the nearest TF32.
pub fn encode_tensor_map(
    tensor: &crate::planner::Tensor,
    element: ElementType,
    [line_len, lines]: [u32; 2],
) -> Result<TensorMap, Error> {
    #[repr(align(64))]
    struct Aligned(TensorMap);

    let mut map = Aligned(TensorMap::default());
    let (box_lens, element_steps) = ([line_len, lines, 1, 1], [1u32; 4]);
    let (out, address) = (&raw mut map.0, tensor.address);
    let (lens, strides, box_lens, steps) = (&tensor.lens, &tensor.strides, &box_lens, &element_steps);
    // Fetching 256 bytes at a time into L2 is no faster on aligned rows, and slower on others.
    let (rank, not_interleaved, promote_128_bytes, fill_with_zeros) = (4, 0, 2, 0);
    let (uint16, tfloat32) = (1, 11);
    let data_type = if element == ElementType::F32 { tfloat32 } else { uint16 };
    let swizzle = if line_len * element.size() == 128 { 3 } else { 2 };
    // SAFETY: the driver reads `rank` lens and one stride fewer, and writes the aligned map.
    let code = unsafe {
        call_late!(cuTensorMapEncodeTiled(
            out: *mut TensorMap, data_type: u32, rank: u32, address: u64, lens: &[u64; 4], strides: &[u64; 3],
            box_lens: &[u32; 4], steps: &[u32; 4], not_interleaved: u32, swizzle: u32, promote_128_bytes: u32,
            fill_with_zeros: u32
        ))
    };
    if code == 0 { Ok(map.0) } else { Err(failure("cuTensorMapEncodeTiled", code)) }
}
