//! One direction through memory.

/// A number of positions, and the distance between two neighbours in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Axis {
    pub len: u64,
    pub stride: i64,
}

impl Axis {
    /// An axis with one position, in normal form.
    pub const UNIT: Self = Self { len: 1, stride: 0 };

    /// Whether neighbours are next to each other in memory, which is trivially so where there are none.
    pub fn is_contiguous(self) -> bool {
        self.len == 1 || self.stride == 1
    }

    /// A sort key that puts the axis to walk first, the one with the nearest distinct neighbours, first.
    #[inline]
    pub fn spacing(self) -> u64 {
        if self.len == 1 { u64::MAX } else { self.stride.unsigned_abs().checked_sub(1).unwrap_or(u64::MAX - 1) }
    }

    /// One axis that walks `self` within `outer`, if the two are evenly spaced together.
    #[inline]
    pub fn merged_with(self, outer: Self) -> Option<Self> {
        let len = self.len.checked_mul(outer.len)?;
        if self.len == 1 {
            return Some(outer);
        }
        let continues = i128::from(self.stride) * i128::from(self.len) == outer.stride.into();
        (outer.len == 1 || continues).then_some(Self { len, stride: self.stride })
    }
}

/// The lowest and the highest of a set of offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Reach {
    pub low: i128,
    pub high: i128,
}

impl Reach {
    /// Widens the set by walking `axis`, which must not be empty, from each of its members. Saturates.
    pub fn along(self, axis: Axis) -> Self {
        let last = i128::from(axis.len - 1) * i128::from(axis.stride);
        Self { low: self.low.saturating_add(last.min(0)), high: self.high.saturating_add(last.max(0)) }
    }
}
