//! What all users of one GPU share: its primary context, and its properties.

use std::ffi::CStr;
use std::ptr;
use std::sync::{Mutex, OnceLock, PoisonError};

use cust::sys::{CUcontext, CUdevice, CUdevice_attribute as Attribute, CUstreamCaptureMode};
use oxgemm_core::kernel::Target;

use super::{call, library};
use crate::backend::gpu::props::DeviceProps;
use crate::error::{Error, require};

static OPEN: Mutex<Vec<&Context>> = Mutex::new(Vec::new());

/// One GPU. It is never dropped, because captured graphs may refer to its kernels for as long as the process lives.
#[derive(Debug)]
pub struct Context {
    pub ordinal: usize,
    pub name: String,
    pub props: DeviceProps,
    /// The bytes of memory that it has in all.
    pub memory: usize,
    /// The bytes in its L2 cache.
    pub cache_bytes: u64,
    pub device: CUdevice,
    pub primary: CUcontext,
    /// The most blocks in a cluster, once the driver has been asked.
    pub largest_cluster: OnceLock<u32>,
}

// SAFETY: the driver is thread-safe, and the handle never changes.
unsafe impl Sync for Context {}

/// While it lives, this thread's calls spoil no graph capture. In the stricter modes, making a pool or waiting for an
/// event would, even on another thread. [`super::stream::Stream`] refuses those that have no place in a graph.
struct RelaxedCapture(CUstreamCaptureMode);

impl RelaxedCapture {
    fn new() -> Result<Self, Error> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the driver swaps the mode for the thread's.
        unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode)) }.map(|()| Self(mode))
    }
}

impl Drop for RelaxedCapture {
    fn drop(&mut self) {
        // SAFETY: as above. A failure here has nobody to report to.
        drop(unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut self.0)) });
    }
}

/// Proof that a context is current on this thread. Dropping it restores the caller's, and its capture mode.
pub struct Current {
    pub context: &'static Context,
    restore: Option<CUcontext>,
    _relaxed: RelaxedCapture,
}

impl Drop for Current {
    fn drop(&mut self) {
        if let Some(previous) = self.restore {
            // SAFETY: the context was current a moment ago. A failure here has nobody to report to.
            drop(unsafe { call!(cuCtxSetCurrent(previous)) });
        }
    }
}

impl Context {
    /// The context of GPU `ordinal`, which is opened on first use.
    pub fn get(ordinal: usize) -> Result<&'static Self, Error> {
        library::claim()?;
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(context) = open.iter().find(|context| context.ordinal == ordinal) {
            return Ok(context);
        }
        let context = Box::leak(Box::new(Self::open(ordinal)?));
        open.push(context);
        Ok(context)
    }

    /// Whether [`Context::get`] would find it open. While another thread is opening a GPU, the answer is no.
    pub fn is_open(ordinal: usize) -> bool {
        OPEN.try_lock().is_ok_and(|open| open.iter().any(|context| context.ordinal == ordinal))
    }

    fn open(ordinal: usize) -> Result<Self, Error> {
        let (mut count, mut device, mut name, mut memory, mut driver) = (0, 0, [0u8; 256], 0, 0);
        // SAFETY: the driver writes one value in each call, and at most so many bytes of the name.
        unsafe {
            call!(cuInit(0))?;
            call!(cuDeviceGetCount(&mut count))?;
            require!(
                ordinal < count as usize,
                NoGpu,
                "there is no GPU {ordinal}: {count} can be seen, numbered from 0; check CUDA_VISIBLE_DEVICES"
            );
            call!(cuDeviceGet(&mut device, ordinal as i32))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
            call!(cuDeviceTotalMem_v2(&mut memory, device))?;
            call!(cuDriverGetVersion(&mut driver))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let driver = driver as u32;
        require!(
            driver >= Target::PORTABLE.driver,
            NoGpu,
            "the driver supports CUDA {}.{}, and oxgemm needs 11.4; update it to 470 or later",
            driver / 1000,
            driver % 1000 / 10
        );

        let attribute = |attribute: Attribute| {
            let mut value = 0;
            // SAFETY: the driver writes one integer.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value as u32)
        };
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let memory_clock = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?;
        let bus_bits = attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?;
        let clock = attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?;
        // The bus moves data twice in a clock. A GPU that shares the host's memory may report no figures.
        let memory_bytes = 2.0 * f64::from(bus_bits / 8) * f64::from(memory_clock) / f64::from(clock.max(1));
        let props = DeviceProps {
            capability: major * 10 + minor,
            driver,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            f64_ratio: attribute(Attribute::CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO)?,
            memory_bytes: (memory_bytes as u32).max(64),
        };
        require!(
            props.capability >= Target::PORTABLE.capabilities[0],
            NoGpu,
            "{name} has compute capability {major}.{minor}, and oxgemm needs 7.5; use `Cpu`, or a newer GPU"
        );
        require!(
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
            NoGpu,
            "{name} has no stream-ordered memory pools with this driver, and oxgemm needs them; use `Cpu`"
        );

        let cache_bytes = attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into();

        let (_relaxed, mut primary) = (RelaxedCapture::new()?, ptr::null_mut());
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut primary, device)) }?;
        Ok(Self { ordinal, name, props, memory, cache_bytes, device, primary, largest_cluster: OnceLock::new() })
    }

    /// Makes the context current on this thread. Every use of the driver starts here.
    pub fn enter(&'static self) -> Result<Current, Error> {
        library::check_not_inherited()?;
        let (relaxed, mut previous) = (RelaxedCapture::new()?, ptr::null_mut());
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuCtxGetCurrent(&mut previous)) }?;
        let restore = Some(previous).filter(|&previous| previous != self.primary);
        if restore.is_some() {
            // SAFETY: the context is retained.
            unsafe { call!(cuCtxSetCurrent(self.primary)) }?;
        }
        Ok(Current { context: self, restore, _relaxed: relaxed })
    }
}
