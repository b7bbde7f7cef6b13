//! What all users of one GPU share: its primary context, its facts and its loaded kernels.

use std::marker::PhantomData;
use std::sync::{Mutex, PoisonError, RwLock};
use std::{fmt, ptr};

use cust::module::Module;
use cust::sys::{CUcontext, CUdevice_attribute as Attribute, CUfunction, CUfunction_attribute};
use oxgemm_core::dialect::Dialect;
use oxgemm_core::fusion::Recipe;
use oxgemm_core::variants::{Target, VARIANTS, Variant};
use oxgemm_core::{ElementType, inline, variant_table};

use super::driver::{call, during};
use crate::error::{Error, require};
use crate::planner::Facts;

macro_rules! embedded_ptx {
    ($($name:ident: $family:ident<$input:ty, $m:literal, $n:literal, $k:literal> $(= $team:expr)?;)*) => {
        /// Each variant's module, in the table's order.
        static PTX: [&str; VARIANTS.len()] =
            [$(include_str!(concat!("../../ptx/", stringify!($name), ".ptx"))),*];
    };
}
variant_table!(embedded_ptx);

/// The functions that the modules call.
const FUNCTIONS: &str = include_str!("../../ptx/functions.ptx");

static OPEN: Mutex<Vec<&Context>> = Mutex::new(Vec::new());

/// One GPU. It is never dropped, because captured graphs may refer to its kernels for as long as the process lives.
pub struct Context {
    pub ordinal: usize,
    pub name: String,
    pub facts: Facts,
    /// The bytes of memory that it has in all.
    pub memory: usize,
    /// The bytes in its L2 cache.
    pub cache_bytes: u64,
    pub device: cust::device::Device,
    primary: cust::context::Context,
    /// The forms of each variant that have been used.
    kernels: [RwLock<Vec<(Form, Kernel)>>; VARIANTS.len()],
}

/// What a variant's module is edited for as it is loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Form {
    pub input: ElementType,
    pub dialect: Dialect,
    pub recipe: Recipe,
}

/// Each kernel is a module of its own, so the driver compiles only those that are used.
struct Kernel {
    function: CUfunction,
    _module: Module,
}

// SAFETY: a function handle is immutable once loaded, and the driver is thread-safe.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

/// Proof that a context is current on this thread. Dropping it restores the caller's.
pub struct Current {
    restore: Option<CUcontext>,
    this_thread: PhantomData<*const ()>,
}

impl Drop for Current {
    fn drop(&mut self) {
        if let Some(previous) = self.restore {
            // SAFETY: the context was current a moment ago. A failure here has nobody to report to.
            drop(unsafe { call!(cuCtxSetCurrent(previous)) });
        }
    }
}

fn current_context() -> Result<CUcontext, Error> {
    let mut context = ptr::null_mut();
    // SAFETY: the driver writes one handle.
    unsafe { call!(cuCtxGetCurrent(&mut context)) }.map(|()| context)
}

impl Context {
    /// The context of GPU `ordinal`, which is opened on first use.
    pub fn get(ordinal: usize) -> Result<&'static Self, Error> {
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
        cust::init(cust::CudaFlags::empty()).map_err(during("starting the driver"))?;
        let count = cust::device::Device::num_devices().map_err(during("counting the GPUs"))?;
        require!(
            ordinal < count as usize,
            NoGpu,
            "there is no GPU {ordinal}: {count} can be seen, numbered from 0; check CUDA_VISIBLE_DEVICES"
        );
        let device = cust::device::Device::get_device(ordinal as u32).map_err(during("opening the GPU"))?;
        let name = device.name().map_err(during("naming the GPU"))?;
        let memory = device.total_memory().map_err(during("sizing the GPU's memory"))?;
        let version = cust::CudaApiVersion::get().map_err(during("asking the driver's version"))?;
        let driver = (version.major() * 1000 + version.minor() * 10) as u32;
        require!(
            driver >= Target::PORTABLE.driver,
            NoGpu,
            "the driver supports CUDA {}.{}, and oxgemm needs 11.4; update it to 470 or later",
            version.major(),
            version.minor()
        );

        let attribute = |attribute: Attribute| {
            let mut value = 0;
            // SAFETY: the driver writes one integer.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device.as_raw())) }.map(|()| value as u32)
        };
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let memory_clock = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?;
        let bus_bits = attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?;
        let clock = attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?;
        // The bus moves data twice in a clock. A GPU that shares the host's memory may report no figures.
        let memory_bytes = 2.0 * f64::from(bus_bits / 8) * f64::from(memory_clock) / f64::from(clock.max(1));
        let facts = Facts {
            capability: major * 10 + minor,
            driver,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            f64_ratio: attribute(Attribute::CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO)?,
            memory_bytes: (memory_bytes as u32).max(64),
        };
        require!(
            facts.capability >= Target::PORTABLE.capabilities[0],
            NoGpu,
            "{name} has compute capability {major}.{minor}, and oxgemm needs 7.5; use `Cpu`, or a newer GPU"
        );
        require!(
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
            NoGpu,
            "{name} has no stream-ordered memory pools with this driver, and oxgemm needs them; use `Cpu`"
        );

        let cache_bytes = attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into();

        // cust makes the context current as it retains it.
        let _callers = Current { restore: Some(current_context()?), this_thread: PhantomData };
        let primary = cust::context::Context::new(device).map_err(during("opening the GPU's context"))?;
        Ok(Self {
            ordinal,
            name,
            facts,
            memory,
            cache_bytes,
            device,
            primary,
            kernels: std::array::from_fn(|_| Default::default()),
        })
    }

    pub fn raw(&self) -> CUcontext {
        self.primary.as_raw()
    }

    /// Makes the context current on this thread.
    pub fn enter(&self) -> Result<Current, Error> {
        let restore = Some(current_context()?).filter(|&previous| previous != self.raw());
        if restore.is_some() {
            // SAFETY: the context is retained.
            unsafe { call!(cuCtxSetCurrent(self.raw())) }?;
        }
        Ok(Current { restore, this_thread: PhantomData })
    }

    /// The entry point of `variant` in a `form`, which is loaded on first use.
    pub fn kernel(&self, variant: &'static Variant, form: Form, _: &Current) -> Result<CUfunction, Error> {
        static LOADING: [Mutex<()>; VARIANTS.len()] = [const { Mutex::new(()) }; VARIANTS.len()];
        let forms = &self.kernels[variant.index()];
        let find = || {
            let forms = forms.read().unwrap_or_else(PoisonError::into_inner);
            forms.iter().find(|(loaded, _)| *loaded == form).map(|(_, kernel)| kernel.function)
        };
        if let Some(function) = find() {
            return Ok(function);
        }
        // Threads that all want a new kernel at once wait for one of them to compile it.
        let _turn = LOADING[variant.index()].lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(function) = find() {
            return Ok(function);
        }
        let ptx = inline::expand(PTX[variant.index()], FUNCTIONS, form.recipe);
        let ptx = form.dialect.translate(&ptx, form.input, form.recipe);
        let module = Module::from_ptx(ptx, &[]).map_err(during("compiling a kernel"))?;
        let function = module.get_function(variant.name).map_err(during("finding a kernel"))?.to_raw();
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is loaded.
        unsafe { call!(cuFuncSetAttribute(function, attribute, self.facts.shared_bytes as i32)) }?;
        forms.write().unwrap_or_else(PoisonError::into_inner).push((form, Kernel { function, _module: module }));
        Ok(function)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ordinal, name, facts, .. } = self;
        f.debug_struct("Context").field("ordinal", ordinal).field("name", name).field("facts", facts).finish()
    }
}
