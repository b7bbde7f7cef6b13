//! One entry point for each row of the variant table.

use oxgemm_core::kernel::{
    BLOCK_THREADS, InputCopies, Mma, Multistage, PackedTile, Params, TensorMaps, fma, hmma, vector_len, wide,
};
use oxgemm_core::types::Half;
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
        entry!($name, portable::dot::run::<$input, { vector_len(<$input>::ELEMENT_TYPE) as usize }, $n, $k, { $n * $k / BLOCK_THREADS as usize }>);
    };
    ($name:ident, Fma, $input:ty, $m:literal, $n:literal, $k:literal, $block_config:expr) => {
        entry!($name, pipelined $input, [$m, $n, $k], $block_config, pipeline::fma::Fma<This, { $block_config.vector() as usize }>);
    };
    ($name:ident, Hmma, $input:ty, $m:literal, $n:literal, $k:literal, $block_config:expr) => {
        entry!($name, pipelined $input, [$m, $n, $k], $block_config, pipeline::hmma::Hmma<$m, $n, $k>);
    };
    ($name:ident, Dmma, $input:ty, $m:literal, $n:literal, $k:literal, $block_config:expr) => {
        entry!($name, pipelined $input, [$m, $n, $k], $block_config, pipeline::wide::Wide<f64, { $block_config.depth() as usize / 4 }>);
    };
    ($name:ident, Tmma, $input:ty, $m:literal, $n:literal, $k:literal, $block_config:expr) => {
        entry!($name, pipelined $input, [$m, $n, $k], $block_config, pipeline::wide::Wide<f32, { $block_config.depth() as usize / 4 }>);
    };
    ($name:ident, Realign, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, with Params, portable::realign::run::<$m, $n>);
    };
    ($name:ident, Stream, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, portable::geam::run_streaming::<$input, { vector_len(<$input>::ELEMENT_TYPE) as usize }, $m, $n>);
    };
    ($name:ident, Transpose, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, portable::geam::run_transposing::<$input, { vector_len(<$input>::ELEMENT_TYPE) as usize }, $m, $n>);
    };
    ($name:ident, Reduce, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, portable::reduce::run::<$input, { vector_len(<$input>::ELEMENT_TYPE) as usize }, $m, $n>);
    };
    ($name:ident, Tiny, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, with PackedTile, packed::product::run::<$input, { vector_len(<$input>::ELEMENT_TYPE) as usize }, $m, $n>);
    };
    ($name:ident, Packed, $input:ty, $m:literal, $n:literal, $k:literal) => {
        entry!($name, with PackedTile, packed::sum::run::<$input, { vector_len(<$input>::ELEMENT_TYPE) as usize }>);
    };
    ($name:ident, pipelined $input:ty, [$($len:literal),*], $block_config:expr, $unit:ty) => {
        const _: () = {
            struct This;
            impl pipeline::Row for This {
                type Input = $input;
                const GEOMETRY: Multistage = Multistage::new(<$input>::ELEMENT_TYPE, [$($len),*], $block_config);
            }
            entry!($name, with InputCopies, pipeline::run::<This, $unit, { vector_len(<$input>::ELEMENT_TYPE) as usize }>);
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
    ($($name:ident: $family:ident<$input:ty, $m:literal, $n:literal, $k:literal> $(= $block_config:expr)?;)*) => {
        $(entry!($name, $family, $input, $m, $n, $k $(, $block_config)?);)*
    };
}
variant_table!(entries);
