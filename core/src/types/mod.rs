//! The types that matrices hold, and the divisors that index them.

mod divisor;
mod element;
mod element_type;
mod pivot;
mod quantized;

pub use self::divisor::*;
pub use self::element::*;
pub use self::element_type::*;
pub use self::pivot::*;
pub use self::quantized::*;
