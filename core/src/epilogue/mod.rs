//! The arithmetic between an accumulator and the stored element, written once for both devices.

mod activation;
mod axpby;
mod gate;
mod post_ops;
mod quantize;
mod stochastic;

pub use self::activation::*;
pub use self::axpby::*;
pub use self::gate::*;
pub use self::post_ops::*;
pub use self::quantize::*;
pub use self::stochastic::*;
