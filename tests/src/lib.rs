//! What the test suite is made of: a description of a call, ways to draw one at random, and a judge.
//!
//! This crate is internal: it is exempt from oxgemm's compatibility promise.

mod case;
mod fused;
mod judge;
mod oracle;
mod placement;
pub mod strategies;
mod target;
mod views;

pub use crate::case::{Case, Data, Given, Operation};
pub use crate::fused::{Bias, Fused};
pub use crate::judge::{check, check_all, config, from_c64, to_c64};
pub use crate::placement::{Batching, Pitch, Placement};
pub use crate::target::Target;
#[cfg(feature = "gpu")]
pub use crate::target::gpu;

/// Defines a test for each device, around a body that gets a [`Target`].
///
/// The GPU's are ignored unless asked for with `--include-ignored`, and then fail if there is no GPU.
#[macro_export]
macro_rules! on_every_device {
    ($(fn $name:ident($target:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn body($target: &$crate::Target) $body

            #[test]
            fn cpu() {
                body(&$crate::Target::host(oxgemm::Cpu::new()));
            }

            #[cfg(feature = "gpu")]
            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                body(&$crate::Target::Resident($crate::gpu()));
            }

            #[cfg(feature = "gpu")]
            #[test]
            #[ignore = "needs a GPU"]
            fn gpu_from_host() {
                body(&$crate::Target::host($crate::gpu()));
            }
        }
    )*};
}

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "gpu", feature = "interop"))]
#[doc = include_str!("../../docs/guide.md")]
#[doc = include_str!("../../docs/tuning.md")]
struct Guide;
