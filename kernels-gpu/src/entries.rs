//! One entry point for each row of the variant table.

use oxgemm_core::element::Half;
use oxgemm_core::geometry::{Mma, PORTABLE_THREADS, run_len};
use oxgemm_core::packing::Packing;
use oxgemm_core::params::{Params, TensorMaps};
use oxgemm_core::pipeline::{Pipeline, fma, hmma, wide};
use oxgemm_core::supply::Supplies;
use oxgemm_core::{Storable, c32, c64, variant_table};

use crate::device::param_address;
use crate::{hopper, mma, packed, pipeline, portable};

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
        entry!($name, portable::dot::run::<$input, { run_len(<$input>::ELEMENT_TYPE) as usize }, $n, $k, { $n * $k / PORTABLE_THREADS as usize }>);
    };
    ($name:ident, Fma, $input:ty, $m:literal, $n:literal, $k:literal, $team:expr) => {
        entry!($name, pipelined $input, [$m, $n, $k], $team, pipeline::fma::Fma<This, { $team.vector() as usize }>);
    };
    ($name:ident, Hmma, $input:ty, $m:literal, $n:literal, $k:literal, $team:expr) => {
        entry!($name, pipelined $input, [$m, $n, $k], $team, pipeline::hmma::Hmma<$m, $n, $k>);
    };
    ($name:ident, Dmma, $input:ty, $m:literal, $n:literal, $k:literal, $team:expr) => {
        entry!($name, pipelined $input, [$m, $n, $k], $team, pipeline::wide::Wide<f64, { $team.depth() as usize / 4 }>);
    };
    ($name:ident, Tmma, $input:ty, $m:literal, $n:literal, $k:literal, $team:expr) => {
        entry!($name, pipelined $input, [$m, $n, $k], $team, pipeline::wide::Wide<f32, { $team.depth() as usize / 4 }>);
    };
    ($name:ident, Realign, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, with Params, portable::realign::run::<$m, $n>);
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
        entry!($name, with Packing, packed::product::run::<$input, { run_len(<$input>::ELEMENT_TYPE) as usize }, $m, $n>);
    };
    ($name:ident, Packed, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, with Packing, packed::sum::run::<$input, { run_len(<$input>::ELEMENT_TYPE) as usize }>);
    };
    ($name:ident, pipelined $input:ty, [$($len:literal),*], $team:expr, $unit:ty) => {
        const _: () = {
            struct This;
            impl pipeline::Row for This {
                type Input = $input;
                const GEOMETRY: Pipeline = Pipeline::new(<$input>::ELEMENT_TYPE, [$($len),*], $team);
            }
            entry!($name, with Supplies, pipeline::run::<This, $unit, { run_len(<$input>::ELEMENT_TYPE) as usize }>);
        };
    };
    ($name:ident, with $own:ty, $run:expr) => {
        /// # Safety
        /// The launch and the parameters must be the planner's for this variant.
        #[unsafe(no_mangle)]
        unsafe extern "ptx-kernel" fn $name(own: $own, params: Params) {
            $run(&own, &params);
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
    ($($name:ident: $family:ident<$input:ty, $m:literal, $n:literal, $k:literal> $(= $team:expr)?;)*) => {
        $(entry!($name, $family, $input, $m, $n, $k $(, $team)?);)*
    };
}
variant_table!(entries);
