//! The types that matrices hold.

mod element;
mod element_type;
mod quantized;

pub use self::element::*;
pub use self::element_type::*;
pub use self::quantized::*;
