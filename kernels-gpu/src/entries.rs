//! One entry point for each row of the variant table.

use oxgemm_core::geometry::{Mma, run_len};
use oxgemm_core::packing::Packing;
use oxgemm_core::params::{Params, TensorMaps};
use oxgemm_core::{Element, c32, c64, f16, variant_table};

use crate::device::param_address;
use crate::{hopper, mma, packed, portable};

macro_rules! entry {
    ($name:ident, Hopper, $input:ty, $m:literal, $n:literal, $k:literal) => {
        /// # Safety
        /// The launch and the parameters must be the planner's for this variant.
        #[unsafe(no_mangle)]
        unsafe extern "ptx-kernel" fn $name(_maps: TensorMaps, params: Params) {
            hopper::run::<$input, $m, $n, $k>(param_address!($name, 0), &params);
        }
    };
    ($name:ident, Mma, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!(
            $name,
            mma::run::<$input, $m, $n, $k, { Mma::new([$m, $n, $k]).cols }, { Mma::new([$m, $n, $k]).threads }>
        );
    };
    ($name:ident, Dot, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, portable::dot::run::<$input, { run_len(<$input>::ELEMENT_TYPE) as usize }, $n, $k>);
    };
    ($name:ident, Gemm, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, portable::gemm::run::<$input, { run_len(<$input>::ELEMENT_TYPE) as usize }, $m, $n, $k>);
    };
    ($name:ident, Realign, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, portable::realign::run::<$m, $n>);
    };
    ($name:ident, Stream, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, portable::geam::run_streaming::<$input, { run_len(<$input>::ELEMENT_TYPE) as usize }, $m, $n>);
    };
    ($name:ident, Transpose, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, portable::geam::run_transposing::<$input, { run_len(<$input>::ELEMENT_TYPE) as usize }, $m, $n>);
    };
    ($name:ident, Reduce, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, portable::reduce::run::<$input, { run_len(<$input>::ELEMENT_TYPE) as usize }, $m, $n>);
    };
    ($name:ident, Tiny, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, with packing, packed::product::run::<$input, { run_len(<$input>::ELEMENT_TYPE) as usize }, $m, $n>);
    };
    ($name:ident, Packed, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, with packing, packed::sum::run::<$input, { run_len(<$input>::ELEMENT_TYPE) as usize }>);
    };
    ($name:ident, with packing, $run:expr) => {
        /// # Safety
        /// The launch and the parameters must be the planner's for this variant.
        #[unsafe(no_mangle)]
        unsafe extern "ptx-kernel" fn $name(packing: Packing, params: Params) {
            $run(&packing, &params);
        }
    };
    ($name:ident, $run:expr) => {
        /// # Safety
        /// The launch and the parameters must be the planner's for this variant.
        #[unsafe(no_mangle)]
        unsafe extern "ptx-kernel" fn $name(params: Params) {
            $run(&params);
        }
    };
}

macro_rules! entries {
    ($($name:ident: $family:ident<$input:ty, $m:literal, $n:literal, $k:literal>;)*) => {
        $(entry!($name, $family, $input, $m, $n, $k);)*
    };
}
variant_table!(entries);
