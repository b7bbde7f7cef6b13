//! Where an input's elements lie in shared memory.

use super::atom::MmaAtom;
use super::block::CHUNK;
use super::swizzle::{BANKS, Swizzle};

/// Where one input's elements lie in a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct SmemTile {
    /// Whether its lines in global memory run along k.
    pub along_k: bool,
    /// The bytes to the next value of k, and to the next row of A or column of B, before the swizzle.
    pub strides: [u32; 2],
    swizzle: Swizzle,
}

impl SmemTile {
    /// The layouts for lines in global memory that run across the tile, and that run along k.
    pub(crate) const fn both(atom: MmaAtom, size: u32, shape: [u32; 2]) -> [Self; 2] {
        [Self::new(atom, size, shape, false), Self::new(atom, size, shape, true)]
    }

    /// The layout of `len` by `k` elements of `size` bytes, with which `atom`'s reads meet no bank twice.
    ///
    /// Lines that chunks are copied to are swizzled, since padding them doubles the requests to the L2 cache.
    const fn new(atom: MmaAtom, size: u32, [len, k]: [u32; 2], along_k: bool) -> Self {
        let line = if along_k { k } else { len };
        // A read takes this many bytes from each of several lines.
        let taken = match atom {
            MmaAtom::Fma { .. } => {
                // Its lines always run across. They are padded for the elements that arrive along k.
                let strides = [skewed(len * size, CHUNK), size];
                return Self { along_k, strides, swizzle: Swizzle::NONE };
            }
            MmaAtom::Hmma | MmaAtom::Imma | MmaAtom::Decoding => CHUNK,
            MmaAtom::Wide { .. } if along_k => 4 * size,
            MmaAtom::Wide { .. } => 32,
        };
        let strides = if along_k { [size, line * size] } else { [line * size, size] };
        Self { along_k, strides, swizzle: Swizzle::new(line * size, taken) }
    }

    /// The offset of an element before the swizzle.
    #[inline]
    pub fn plain(&self, [k, across]: [u32; 2]) -> u32 {
        k * self.strides[0] + across * self.strides[1]
    }

    /// Where the element at a `plain` offset lies.
    #[inline]
    pub fn swizzle(&self, plain: u32) -> u32 {
        self.swizzle.apply(plain)
    }

    /// The place that is a `plain` distance on from `place`. The layout must not be padded, and their plain offsets
    /// must share no bit.
    #[inline]
    pub fn beyond(&self, place: u32, plain: u32) -> u32 {
        (place ^ (self.swizzle(plain) % BANKS)) + plain / BANKS * BANKS
    }
}

/// The least pitch for lines of `bytes` with which `skew` bytes of successive lines lie side by side in the banks.
pub(crate) const fn skewed(bytes: u32, skew: u32) -> u32 {
    bytes.div_ceil(skew) / 2 * 2 * skew + skew
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::ElementType::{C64, F32, F64};

    #[test]
    fn a_warp_reads_the_tensor_cores_operands_without_conflicts() {
        for (element, len, k) in [(F32, 128, 32), (F32, 16, 128), (F64, 64, 16), (F64, 8, 64), (C64, 32, 8)] {
            let size = element.size();
            for layout in SmemTile::both(MmaAtom::Wide { depth: 4 }, size, [len, k]) {
                let place = |k: u32, across: u32| layout.swizzle(layout.plain([k, across]));
                let banks: HashSet<_> = (0..BANKS / size).map(|lane| place(lane % 4, lane / 4) % BANKS).collect();
                assert_eq!(banks.len() as u32, BANKS / size, "{element} {len}×{k}");
                let all: HashSet<_> = (0..len * k).map(|i| place(i % k, i / k)).collect();
                assert_eq!(all, (0..len * k).map(|i| i * size).collect());
                assert_eq!(layout.beyond(place(3, 7), layout.plain([k - 4, len - 8])), place(k - 1, len - 1));
            }
        }
    }
}
