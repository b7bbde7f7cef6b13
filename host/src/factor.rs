//! Alpha or beta, as a builder holds it.

use oxgemm_core::Scalar;
use oxgemm_core::c64;
use oxgemm_core::problem::Weight;

use crate::error::{Error, require};
use crate::storage::{Region, StreamId};

#[derive(Clone, Copy, Debug)]
pub enum Factor {
    Fixed(c64),
    /// Values of the sums' type, which the builder's lifetime keeps borrowed.
    Stored(Region),
}

impl Factor {
    pub const ZERO: Self = Self::Fixed(c64::ZERO);
    pub const ONE: Self = Self::Fixed(c64::ONE);

    pub fn fixed(value: impl Scalar) -> Self {
        Self::Fixed(value.to_coefficient())
    }

    /// The stream that owns the values, if they are a `GpuBuffer`'s.
    pub fn stream(&self) -> Option<StreamId> {
        match self {
            Self::Fixed(_) => None,
            Self::Stored(region) => region.stream,
        }
    }

    /// The weight for a C with that many `entries`. An error calls the values `name`.
    pub fn weight(&self, name: &str, entries: u64) -> Result<Weight, Error> {
        match *self {
            Self::Fixed(value) => Ok(Weight::Fixed(value)),
            Self::Stored(Region { address, len, .. }) => {
                require!(
                    len == 1 || len as u64 == entries,
                    Mismatch,
                    "`{name}` has {len} values but C has {entries} batch entries; give one for each, or just one"
                );
                Ok(Weight::Stored { address, per_entry: len > 1 })
            }
        }
    }
}
