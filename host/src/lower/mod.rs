//! From what a builder holds to one checked and normalised `Problem`.

pub mod check;
pub mod normalise;
pub mod routing;
pub mod scalar;
pub mod small;
mod triangle;
mod weights;
