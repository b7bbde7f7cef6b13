//! Stands in for the driver at link time, so that the program starts on a machine without one.
//!
//! The symbols are hidden, so no library exports them, and weak. Another crate's calls in the same binary may come here
//! too, with values that `cust`'s enums lack, and pass through unchanged.

#![expect(non_snake_case, clippy::missing_safety_doc, reason = "the functions are the driver's")]

/// Defines the symbol `$name` as a jump to the driver's function.
macro_rules! forward {
    ($name:ident($($argument:ident: $type:ty),*)) => {
        $crate::backend::gpu::driver::library::looked_up!($name($($argument: std::mem::MaybeUninit<$type>),*););
        #[cfg(target_arch = "x86_64")]
        $crate::backend::gpu::driver::forwarders::forward!($name, "jmp");
        #[cfg(target_arch = "aarch64")]
        $crate::backend::gpu::driver::forwarders::forward!($name, "b");
    };
    ($name:ident, $jump:literal) => {
        std::arch::global_asm!(
            concat!(".irp name,", stringify!($name)),
            r#".pushsection .text.\name,"ax",%progbits"#,
            r".balign 4; .weak \name; .hidden \name; .type \name,%function",
            concat!(r"\name: ", $jump, " {}"),
            ".popsection",
            ".endr",
            sym $name,
        );
    };
}
pub(super) use forward;

/// Forwards functions that take at most six integers and pointers, which all go in registers.
macro_rules! forward_registers {
    ($($name:ident)*) => { $(forward!($name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize));)* };
}

// We call none of these, but `cust`'s compiled code does. GNU's linker would record a need for the driver on their
// account, even though it then drops that code.
forward_registers! {
    cuArray3DCreate_v2 cuArray3DGetDescriptor_v2 cuArrayDestroy cuCtxCreate_v2 cuCtxDestroy_v2 cuCtxGetApiVersion
    cuCtxGetCacheConfig cuCtxGetDevice cuCtxGetFlags cuCtxGetLimit cuCtxGetSharedMemConfig
    cuCtxGetStreamPriorityRange cuCtxPopCurrent_v2 cuCtxSetCacheConfig cuCtxSetLimit cuCtxSetSharedMemConfig
    cuCtxSynchronize cuDestroyExternalMemory cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxReset_v2
    cuDevicePrimaryCtxSetFlags_v2 cuFuncGetAttribute cuFuncSetCacheConfig cuFuncSetSharedMemConfig cuGetErrorString
    cuImportExternalMemory cuLinkComplete cuLinkCreate_v2 cuLinkDestroy cuMemGetInfo_v2 cuMemcpyHtoD_v2
    cuModuleLoadDataEx cuOccupancyAvailableDynamicSMemPerBlock cuOccupancyMaxActiveBlocksPerMultiprocessor
    cuOccupancyMaxPotentialBlockSize cuStreamCreateWithPriority cuStreamGetFlags cuStreamGetPriority
    cuSurfObjectCreate cuSurfObjectDestroy cuSurfObjectGetResourceDesc cuTexObjectCreate cuTexObjectDestroy
    cuTexObjectGetResourceDesc
}

/// Has the linker take in this module's object before it comes to `cust`'s.
#[used]
static ANCHOR: u8 = 0;
