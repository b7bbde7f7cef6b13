//! What the test suite is made of: a description of a call, ways to draw one at random, and the check of its result.
//!
//! This crate is internal: it is exempt from oxgemm's compatibility promise.

mod call;
mod case;
pub mod emulation;
mod fused;
mod oracle;
mod placement;
mod quantize;
mod routing;
mod scaling;
pub mod strategies;
mod target;
mod triangular;
mod verify;
mod views;
mod weights;

pub use crate::case::{Case, Data, Given, Operation};
pub use crate::fused::{Bias, Fused, PostOp};
pub use crate::placement::{Batching, Pitch, Placement};
pub use crate::quantize::QuantizeCase;
pub use crate::routing::{Routing, Spread};
pub use crate::scaling::Scaling;
pub use crate::target::Target;
#[cfg(feature = "gpu")]
pub use crate::target::gpu;
pub use crate::triangular::{TriangularCase, check_triangular};
pub use crate::verify::{check, check_all, check_each, check_quantizing, config, fails_without, from_c64, to_c64};
pub use crate::weights::{GroupList, Linear, decoded};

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
