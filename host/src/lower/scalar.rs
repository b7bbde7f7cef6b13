//! Alpha or beta, as a builder holds it.

use oxgemm_core::problem::ScalarArg;
use oxgemm_core::{Scalar, c64};

use crate::error::{Error, require};
use crate::view::storage::{Region, StreamId};

#[derive(Clone, Copy, Debug)]
pub enum ScalarSetting {
    Fixed(c64),
    /// Values of the accumulators' type, which the builder's lifetime keeps borrowed.
    Stored(Region),
}

impl ScalarSetting {
    pub const ZERO: Self = Self::Fixed(c64::ZERO);
    pub const ONE: Self = Self::Fixed(c64::ONE);

    pub fn fixed(value: impl Scalar) -> Self {
        Self::Fixed(value.to_c64())
    }

    /// The stream that owns the values, if they are a `GpuBuffer`'s.
    pub fn stream(&self) -> Option<StreamId> {
        match self {
            Self::Fixed(_) => None,
            Self::Stored(region) => region.stream,
        }
    }

    /// The argument for a C with that many `entries`, or for any `groups`. An error calls the values `name`.
    pub fn argument(&self, name: &str, entries: u64, groups: Option<u64>) -> Result<ScalarArg, Error> {
        match *self {
            Self::Fixed(value) => Ok(ScalarArg::Fixed(value)),
            Self::Stored(Region { address, len, .. }) => {
                let (count, [subject, noun]) =
                    groups.map_or((entries, ["C has", "batch entries"]), |groups| (groups, ["there are", "groups"]));
                require!(
                    len == 1 || len as u64 == count,
                    Mismatch,
                    "`{name}` has {len} values but {subject} {count} {noun}; give one for each, or just one"
                );
                Ok(ScalarArg::Stored { address, per_entry: len > 1 })
            }
        }
    }
}
