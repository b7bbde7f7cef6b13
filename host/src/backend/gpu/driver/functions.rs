//! Every function of the driver that we call. Each has the driver's conditions, and returns its code.

#![expect(non_snake_case, clippy::too_many_arguments, clippy::missing_safety_doc, reason = "they are the driver's")]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::hint::black_box;
use std::mem::transmute;

use cust::sys::*;

use super::library::looked_up;
use super::types::{AlignedTensorMap, LaunchConfig};

/// Defines functions that call `cust`'s bindings. Its wrappers of those would make an invalid enum of a newer error
/// code, and call the driver as they are dropped in a child of a `fork`.
macro_rules! through_cust {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        $(pub unsafe fn $name($($argument: $type),*) -> u32 {
            type Function<Code> = unsafe extern "C" fn($($type),*) -> Code;
            // SAFETY: the caller's. The code is read as the integer that it is.
            unsafe { black_box(transmute::<Function<CUresult>, Function<u32>>(cust::sys::$name))($($argument),*) }
        })*

        #[cfg(forward_driver)]
        mod forwarded {
            use super::*;
            $(super::super::forwarders::forward!($name($($argument: $type),*));)*
        }
    };
}

looked_up! {
    cuGetErrorName(code: u32, name: *mut *const c_char);
    cuLaunchKernelEx(config: *const LaunchConfig, kernel: CUfunction, args: *mut *mut c_void, extra: *mut *mut c_void);
    cuOccupancyMaxPotentialClusterSize(blocks: *mut u32, kernel: CUfunction, config: *const LaunchConfig);
    cuTensorMapEncodeTiled(
        map: *mut AlignedTensorMap, data_type: u32, rank: u32, address: u64, lens: *const u64, strides: *const u64,
        box_lens: *const u32, steps: *const u32, interleave: u32, swizzle: u32, l2_promotion: u32, fill: u32
    );
}

through_cust! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxSetCurrent(context: CUcontext);
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);

    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleUnload(module: CUmodule);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: CUstream, params: *mut *mut c_void, extra: *mut *mut c_void
    );

    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
    cuStreamGetCaptureInfo_v2(
        stream: CUstream, status: *mut CUstreamCaptureStatus, id: *mut u64, graph: *mut CUgraph,
        dependencies: *mut *const CUgraphNode, count: *mut usize
    );
    cuUserObjectCreate(
        object: *mut CUuserObject, data: *mut c_void, destroy: CUhostFn, references: c_uint, flags: c_uint
    );
    cuUserObjectRelease(object: CUuserObject, references: c_uint);
    cuGraphRetainUserObject(graph: CUgraph, object: CUuserObject, references: c_uint, flags: c_uint);
    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
    cuGraphExecDestroy(executable: CUgraphExec);
    cuGraphDestroy(graph: CUgraph);

    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventQuery(event: CUevent);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuEventDestroy_v2(event: CUevent);

    cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
    cuMemPoolSetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
    cuMemPoolDestroy(pool: CUmemoryPool);
    cuMemAllocAsync(address: *mut CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemAllocFromPoolAsync(address: *mut CUdeviceptr, bytes: usize, pool: CUmemoryPool, stream: CUstream);
    cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);
    cuMemsetD8Async(address: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
}
