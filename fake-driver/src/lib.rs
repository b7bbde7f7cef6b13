//! A stand-in for `libcuda.so.1`, with one H100 whose kernels do nothing and whose memory starts as zeros.
//!
//! It ends the process on a misuse: a dead handle, a copy out of bounds, work with no current context, a call that would spoil
//! a capture, or any call after a `fork`. Variables in the environment set how it behaves:
//!
//! | variable | sets |
//! |---|---|
//! | `FAKE_VERSION`, `FAKE_CAPABILITY`, `FAKE_CLUSTER` | its version, the compute capability, and the most blocks in a cluster |
//! | `FAKE_STRICT` | to 1: it refuses tensor maps whose strides are not as the manual asks |
//! | `FAKE_BUSY` | to 1: no event is reached until it is waited for |
//! | `FAKE_FAIL`, `FAKE_CODE` | the calls that fail, and how |
//!
//! This crate is internal: it is exempt from oxgemm's compatibility promise.

mod state;

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use crate::state::{STATE, setting};

/// The GPU's primary context.
const PRIMARY: usize = 0xC0;
/// `CU_STREAM_CAPTURE_MODE_RELAXED`.
const RELAXED: u32 = 2;
/// The calls that spoil a capture unless the thread's mode is that.
const UNSAFE_IN_CAPTURE: [&str; 5] =
    ["cuMemPoolCreate", "cuMemPoolDestroy", "cuMemHostAlloc", "cuEventQuery", "cuStreamSynchronize"];

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
    static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) };
}

/// Prints a line each for every call so far, the kind of everything that is live, the notes and the kernels launched.
#[unsafe(no_mangle)]
extern "C" fn fake_report() {
    let state = STATE.lock().expect("a panic here ends the process");
    let mut live: Vec<&str> = state.live.values().map(|it| it.0).collect();
    live.sort_unstable();
    println!("calls: {}\nlive: {}\nnotes: {}", state.calls.join(" "), live.join(" "), state.notes.join(" "));
    println!("launches: {}", state.launches.join(" "));
}

/// Defines functions of one of three kinds: `free` ones, `bound` ones that need a current context, and `releasing` ones.
/// Those do their work even as they fail, since nobody could try again.
macro_rules! driver {
    ($state:ident: $($kind:ident $name:ident($($argument:tt: $type:ty),*) $body:block)*) => {$(
        /// # Safety
        /// As for the real driver's function, of whose arguments this takes the first few.
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, reason = "not every body needs it")]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            let mut $state = STATE.lock().expect("a panic here ends the process");
            let (failure, kind) = ($state.failure(stringify!($name)), stringify!($kind));
            let is_safe = $state.capture.is_none() || CAPTURE_MODE.get() == RELAXED || !UNSAFE_IN_CAPTURE.contains(&stringify!($name));
            assert!(is_safe, "{} spoils the capture", stringify!($name));
            if failure.is_none() || kind == "releasing" {
                assert!(kind != "bound" || CURRENT.get() == PRIMARY, "{} with no context", stringify!($name));
                // SAFETY: the caller's pointers are as the real driver requires.
                unsafe { $body };
            }
            failure.unwrap_or(0)
        }
    )*};
}

type Out = *mut usize;
type Host = unsafe extern "C" fn(*mut c_void);

/// `CUlaunchConfig`.
#[repr(C)]
struct LaunchConfig {
    sizes: [u32; 7],
    stream: usize,
    attributes: *const [u32; 18],
    count: u32,
}

driver! { state:
    free cuInit() {}
    free cuDriverGetVersion(version: *mut u32) { *version = setting("FAKE_VERSION", 13000) }
    free cuDeviceGetCount(count: *mut u32) { *count = 1 }
    free cuDeviceGet(device: *mut u32) { *device = 0 }
    free cuDeviceGetName(name: *mut [u8; 10]) { *name = *b"Fake H100\0" }
    free cuDeviceTotalMem_v2(bytes: Out) { *bytes = 1 << 30 }
    free cuDeviceGetAttribute(value: *mut u32, attribute: u32) { *value = self::attribute(attribute) }
    free cuDevicePrimaryCtxRetain(context: Out) { state.create("context", 0); *context = PRIMARY }
    releasing cuThreadExchangeStreamCaptureMode(mode: *mut u32) { *mode = CAPTURE_MODE.replace(*mode) }
    free cuCtxGetCurrent(context: Out) { *context = CURRENT.get() }
    free cuCtxSetCurrent(context: usize) { CURRENT.set(context) }

    bound cuModuleLoadData(module: Out, image: *const c_char) {
        if !can_compile(CStr::from_ptr(image).to_str().expect("PTX is text")) {
            return 222;
        }
        *module = state.create("module", 0)
    }
    free cuModuleGetFunction(function: Out, module: usize, name: *const c_char) {
        state.check("module", module);
        state.kernels.insert(module, CStr::from_ptr(name).to_string_lossy().into());
        *function = module
    }
    releasing cuModuleUnload(module: usize) { state.destroy("module", module) }
    bound cuFuncSetAttribute(function: usize) { state.check("module", function) }
    bound cuLaunchKernel(function: usize) { state.launch(function) }
    bound cuLaunchKernelEx(config: *const LaunchConfig, function: usize) {
        state.launch(function);
        let attributes = std::slice::from_raw_parts((*config).attributes, (*config).count as usize);
        if attributes.iter().any(|&[id, _, blocks, ..]| id == 4 && blocks > setting("FAKE_CLUSTER", 8)) {
            return 912;
        }
    }
    bound cuOccupancyMaxPotentialClusterSize(blocks: *mut u32, function: usize) {
        state.check("module", function);
        *blocks = setting("FAKE_CLUSTER", 8)
    }
    free cuTensorMapEncodeTiled(_: usize, _: u32, _: u32, address: usize, lens: &[u64; 4], strides: &[u64; 3]) {
        state.check_range(address, 1);
        let follows = |i: usize| strides[i] >= strides[i - 1] * lens[i] && strides[i].is_multiple_of(strides[i - 1]);
        let nests = strides[0] >= 2 * lens[0] && (1..3).all(follows);
        if !nests && setting("FAKE_STRICT", 0) == 1 {
            state.notes.push("refused-map");
            return 1;
        }
    }

    bound cuStreamCreate(stream: Out, flags: u32) {
        *stream = state.create("stream", 0);
        state.blocking_streams.extend((flags == 0).then_some(*stream))
    }
    releasing cuStreamDestroy_v2(stream: usize) { state.destroy("stream", stream); state.blocking_streams.remove(&stream) }
    bound cuStreamSynchronize(stream: usize) { state.check("stream", stream) }
    bound cuStreamWaitEvent(stream: usize, event: usize) { state.check("stream", stream); state.check("event", event) }
    free cuStreamGetCtx(stream: usize, context: Out) { state.check("stream", stream); *context = PRIMARY }
    free cuStreamGetCaptureInfo_v2(stream: usize, status: *mut u32, _: usize, graph: Out) {
        let own = state.capture.filter(|[capturing, _]| *capturing == stream);
        (*status, *graph) = own.map_or((0, 0), |[_, graph]| (1, graph))
    }
    free cuStreamBeginCapture_v2(stream: usize) {
        let is_blocking = state.blocking_streams.contains(&stream);
        state.notes.extend(is_blocking.then_some("blocking-capture"));
        state.capture = Some([stream, state.create("graph", 0)])
    }
    releasing cuStreamEndCapture(_: usize, graph: Out) { *graph = state.capture.take().expect("nothing is captured")[1] }
    free cuUserObjectCreate(object: Out, data: usize, release: Host) {
        *object = state.create("object", 0);
        state.user_objects.insert(*object, ((release, data), None))
    }
    releasing cuUserObjectRelease(object: usize) { state.destroy("object", object) }
    free cuGraphRetainUserObject(graph: usize, object: usize) {
        state.user_objects.get_mut(&object).expect("there is no such object").1 = Some(graph)
    }
    bound cuGraphInstantiateWithFlags(executable: Out, graph: usize) {
        state.check("graph", graph);
        *executable = state.create("executable", 0)
    }
    bound cuGraphLaunch(executable: usize) { state.check("executable", executable) }
    releasing cuGraphExecDestroy(executable: usize) { state.destroy("executable", executable) }
    releasing cuGraphDestroy(graph: usize) { state.destroy("graph", graph) }

    bound cuEventCreate(event: Out) { *event = state.create("event", 0) }
    bound cuEventRecord(event: usize, stream: usize) { state.check("event", event); state.check("stream", stream) }
    free cuEventQuery(event: usize) {
        state.check("event", event);
        if setting("FAKE_BUSY", 0) == 1 {
            return 600;
        }
    }
    free cuEventSynchronize(event: usize) { state.check("event", event) }
    free cuEventElapsedTime(milliseconds: *mut f32) { *milliseconds = 1000.0 }
    releasing cuEventDestroy_v2(event: usize) { state.destroy("event", event) }

    bound cuMemHostAlloc(address: Out, bytes: usize) { *address = state.create("pinned", bytes) }
    free cuMemPoolCreate(pool: Out) { *pool = state.create("pool", 0) }
    free cuMemPoolSetAttribute(pool: usize) { state.check("pool", pool) }
    releasing cuMemPoolDestroy(pool: usize) { state.destroy("pool", pool) }
    bound cuMemAlloc_v2(address: Out, bytes: usize) { *address = state.create("memory", bytes) }
    bound cuMemAllocAsync(address: Out, bytes: usize) { *address = state.create("memory", bytes) }
    bound cuMemAllocFromPoolAsync(address: Out, bytes: usize, pool: usize) {
        state.check("pool", pool);
        *address = state.create("memory", bytes)
    }
    releasing cuMemFreeAsync(address: usize) { state.destroy("memory", address) }
    bound cuMemsetD8Async(to: *mut u8, value: u8, bytes: usize) { state.check_range(to.addr(), bytes); to.write_bytes(value, bytes) }
    bound cuMemcpyHtoDAsync_v2(to: *mut u8, from: *const u8, bytes: usize) {
        state.check_range(to.addr(), bytes);
        let is_pageable = !state.holds("pinned", from.addr(), bytes);
        state.notes.extend(is_pageable.then_some("pageable-copy"));
        ptr::copy(from, to, bytes)
    }
    bound cuMemcpyDtoHAsync_v2(to: *mut u8, from: *const u8, bytes: usize) { state.check_range(from.addr(), bytes); ptr::copy(from, to, bytes) }
}

/// By the numbers of `CUdevice_attribute`.
fn attribute(number: u32) -> u32 {
    let capability = setting("FAKE_CAPABILITY", 90);
    match number {
        13 => 1_980_000,
        16 => 132,
        36 => 2_619_000,
        37 => 5120,
        38 => 1 << 16,
        75 => capability / 10,
        76 => capability % 10,
        87 => 2,
        97 => 227 * 1024,
        115 => 1,
        _ => panic!("attribute {number} is not faked"),
    }
}

/// Whether a driver of our version knows the version of `ptx`. CUDA 11 came with PTX 7, and their minor numbers go together.
fn can_compile(ptx: &str) -> bool {
    let version = ptx.lines().find_map(|line| line.strip_prefix(".version ")?.split_once('.'));
    let [major, minor] = <[&str; 2]>::from(version.expect("PTX has a version")).map(|part| part.parse().unwrap_or(99));
    (major + 4) * 1000 + minor * 10 <= setting("FAKE_VERSION", 13000)
}
