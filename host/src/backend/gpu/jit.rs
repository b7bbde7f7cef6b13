//! Has the driver compile kernels, each on its first use.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Mutex, PoisonError, RwLock};
use std::{io, ptr};

use cust::sys::{CUfunction, CUfunction_attribute};
use lzma_rust2::LzmaReader;
use oxgemm_core::kernel::{VARIANTS, Variant};
use oxgemm_core::ptx::{KernelKey, specialise};
use oxgemm_core::variant_table;

use super::driver::context::Current;
use super::driver::types::LaunchConfig;
use super::driver::{call, check, functions};
use crate::error::{Error, error};

macro_rules! embedded_ptx {
    ($($name:ident: $family:ident<$input:ty, $m:literal, $n:literal, $k:literal $(, $b:ident)?> $(= $block_config:expr)?;)*) => {
        /// Each variant's compressed module, in the table's order.
        static MODULES: [&[u8]; VARIANTS.len()] =
            [$(include_bytes!(concat!("../../../ptx/", stringify!($name), ".ptx.lzma"))),*];
    };
}
variant_table!(embedded_ptx);

/// The functions that the modules call, compressed.
static FUNCTIONS: &[u8] = include_bytes!("../../../ptx/functions.ptx.lzma");

/// The PTX of `variant` for `key`. Decompressing costs far less than compiling, so the text is not kept.
pub fn ptx(variant: &'static Variant, key: KernelKey) -> Result<String, String> {
    let text = |bytes| LzmaReader::new_mem_limit(bytes, u32::MAX, None).and_then(io::read_to_string);
    let text = |bytes| text(bytes).map_err(|why| why.to_string());
    specialise(variant, &text(MODULES[variant.index()])?, &text(FUNCTIONS)?, key)
}

/// A loaded kernel. Each is a module of its own, which is never unloaded, since a graph may refer to it.
#[derive(Clone, Copy)]
pub struct Kernel(pub CUfunction);

// SAFETY: a function handle is immutable once loaded, and the driver is thread-safe.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Kernel {
    /// `variant` as it is specialised for `key`, on the current GPU.
    pub fn get(variant: &'static Variant, key: KernelKey, current: &Current) -> Result<Self, Error> {
        /// For each variant: its loaded kernels, each by its GPU's number and its key.
        type Loaded = RwLock<Vec<((usize, KernelKey), Kernel)>>;
        static LOADED: [Loaded; VARIANTS.len()] = [const { RwLock::new(Vec::new()) }; VARIANTS.len()];
        static LOADING: [Mutex<()>; VARIANTS.len()] = [const { Mutex::new(()) }; VARIANTS.len()];
        let (loaded, wanted) = (&LOADED[variant.index()], (current.context.ordinal, key));
        let find = || {
            let loaded = loaded.read().unwrap_or_else(PoisonError::into_inner);
            loaded.iter().find(|(own, _)| *own == wanted).map(|(_, kernel)| *kernel)
        };
        if let Some(kernel) = find() {
            return Ok(kernel);
        }
        // Threads that all want a new kernel at once wait for one of them to compile it.
        let _guard = LOADING[variant.index()].lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(kernel) = find() {
            return Ok(kernel);
        }
        let ptx = ptx(variant, key)
            .map_err(|why| error!(Driver, "kernel {} cannot be specialised: {why}; report this", variant.name))?;
        let kernel = Self::compile(ptx, variant.name, current)?;
        loaded.write().unwrap_or_else(PoisonError::into_inner).push((wanted, kernel));
        Ok(kernel)
    }

    /// The entry point `name` of `ptx`, allowed to use all of a block's shared memory.
    fn compile(ptx: String, name: &str, current: &Current) -> Result<Self, Error> {
        let [ptx, name] = [ptx, name.into()].map(|text| CString::new(text).expect("PTX has no zero byte"));
        let (mut module, mut function) = (ptr::null_mut(), ptr::null_mut());
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the driver reads the two texts, and writes the two handles.
        unsafe {
            check("compiling a kernel", functions::cuModuleLoadData(&mut module, ptx.as_ptr().cast()))?;
            call!(cuModuleGetFunction(&mut function, module, name.as_ptr()))
                .and_then(|()| {
                    call!(cuFuncSetAttribute(function, attribute, current.context.props.shared_bytes as i32))
                })
                .inspect_err(|_| drop(call!(cuModuleUnload(module))))?;
        }
        Ok(Self(function))
    }
}

/// The most blocks in a cluster, if each takes a whole multiprocessor. A slice of a GPU may hold fewer than the usual 8.
///
/// The GPU must have clusters. The driver only answers this for a kernel, so an empty one is compiled.
pub fn largest_cluster(current: &Current) -> Result<u32, Error> {
    const EMPTY: &str = ".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\n";
    /// By the GPU's number: the kernel, once it is loaded.
    static PROBES: Mutex<BTreeMap<usize, Kernel>> = Mutex::new(BTreeMap::new());
    let (mut probes, context) = (PROBES.lock().unwrap_or_else(PoisonError::into_inner), current.context);
    let kernel =
        probes.get(&context.ordinal).map_or_else(|| Kernel::compile(EMPTY.into(), "empty", current), |it| Ok(*it))?;
    probes.insert(context.ordinal, kernel);
    let (shared_bytes, stream, mut blocks) = (context.props.shared_bytes, ptr::null_mut(), 0);
    let config = LaunchConfig {
        grid: [8, 1, 1],
        block: [32, 1, 1],
        shared_bytes,
        stream,
        attributes: ptr::null(),
        attribute_count: 0,
    };
    // SAFETY: the driver reads the configuration, and writes one number.
    unsafe { call!(cuOccupancyMaxPotentialClusterSize(&mut blocks, kernel.0, &config)) }.map(|()| blocks.max(1))
}
