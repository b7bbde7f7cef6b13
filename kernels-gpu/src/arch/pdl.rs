//! Programmatic dependent launch (PDL), with which a stream's next kernel starts before the last has ended.
//!
//! The host drops these instructions as it loads a module on a GPU without it.

use core::arch::asm;

/// Lets the stream's next kernel start its set-up as soon as there is room for it.
pub fn launch_dependents() {
    // SAFETY: that kernel waits for this one before it touches memory.
    unsafe { asm!("#sm90 griddepcontrol.launch_dependents;") };
}

/// Waits until the stream's previous kernel has finished. Every kernel must, before it reads or writes global memory.
pub fn wait_for_previous_kernel() {
    // SAFETY: only waits.
    unsafe { asm!("#sm90 griddepcontrol.wait;") };
}
