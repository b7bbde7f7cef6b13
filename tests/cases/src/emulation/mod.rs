//! The data and the oracles for emulated products.

mod data;
mod model;

pub use self::data::{Factors, Kind};
pub use self::model::Model;
