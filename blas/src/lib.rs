//! The level-3 BLAS on oxgemm, as a shared library that existing programs can load. It has no Rust API.
//!
//! `symbols` decodes a call's arguments, and `call` sees it through: one of the `routines` checks them and computes on a
//! `device`, and then `xerbla` hears of a bad one, or the `report` of the time.
//!
//! # Safety
//! Every unsafe function here has BLAS's conditions: each pointer leads to what its routine's other arguments describe, and
//! nothing else uses the output meanwhile.

#![allow(unsafe_op_in_unsafe_fn, reason = "each function passes those conditions on")]
#![expect(clippy::missing_safety_doc, reason = "stated above")]
#![expect(clippy::too_many_arguments, reason = "they are BLAS's")]

// Each of these imports only those below it.
mod symbols;

mod routines;

mod call;

mod device;
mod matrix;
mod number;
mod report;
mod xerbla;
