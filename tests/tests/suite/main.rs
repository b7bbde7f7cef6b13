//! The whole suite, as one executable so that the bundle stays small.

/// Defines a module of tests, which between them call `$test` on each variant of some families, or on each that
/// multiplies by `weights`.
///
/// Each configuration of a kernel is compiled anew, and the driver compiles one at a time in each process.
#[cfg(feature = "gpu")]
macro_rules! sharded {
    ($name:ident, $needs:literal, weights, $test:ident) => {
        sharded!(all $name, $needs, |it| it.has_weights() && it.family != Family::Unpack, $test);
    };
    ($name:ident, $needs:literal, $families:pat, $test:ident) => {
        sharded!(all $name, $needs, |it| matches!(it.family, $families) && !it.has_weights(), $test);
    };
    (all $name:ident, $needs:literal, $filter:expr, $test:ident) => {
        sharded!(each $name, $needs, $filter, $test, first 0 second 1 third 2 fourth 3 fifth 4 sixth 5 seventh 6 eighth 7);
    };
    (each $name:ident, $needs:literal, $filter:expr, $test:ident, $($shard:ident $index:literal)*) => {
        mod $name {
            use super::*;
            $(
                #[test]
                #[ignore = $needs]
                fn $shard() {
                    let variants = VARIANTS.iter().filter($filter);
                    variants.skip($index).step_by(8).for_each($test);
                }
            )*
        }
    };
}

#[cfg(feature = "gpu")]
mod archs;
mod auto;
mod batches;
mod cpu;
mod edges;
mod emulation;
mod extremes;
mod fusion;
#[cfg(feature = "gpu")]
mod gpu;
mod properties;
mod quantize;
mod refusals;
mod routing;
mod scaled;
mod seeds;
#[cfg(feature = "gpu")]
mod staging;
mod triangles;
#[cfg(feature = "gpu")]
mod tuning;
#[cfg(feature = "gpu")]
mod variants;
mod views;
mod weights;
