//! C, cut into the blocks that tasks own.

use std::ops::Range;

use oxgemm_core::problem::Trapezoid;

/// Blocks of one size over each entry of a batch, numbered in row-major order.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub shape: [usize; 2],
    pub block: [usize; 2],
}

/// One block of a [`Grid`].
#[derive(Clone, Copy)]
pub struct Block {
    pub entry: u64,
    pub origin: [usize; 2],
    pub shape: [usize; 2],
}

impl Block {
    /// What it has of a `trapezoid` of its matrix.
    pub fn part_of(&self, trapezoid: Trapezoid) -> Trapezoid {
        trapezoid.skip(self.origin.map(|index| index as u64))
    }

    /// Whether there is a `trapezoid`, and it has nothing of that.
    pub fn is_outside(&self, trapezoid: Option<Trapezoid>) -> bool {
        trapezoid.is_some_and(|it| self.part_of(it).misses(self.shape.map(|len| len as u64)))
    }
}

impl Grid {
    fn counts(&self) -> [u64; 2] {
        [0, 1].map(|axis| self.shape[axis].div_ceil(self.block[axis]) as u64)
    }

    /// The blocks in one entry.
    pub fn len(&self) -> u64 {
        self.counts().iter().product()
    }

    /// The blocks with these numbers. Only the first costs a division, since a block may be a 3×3 matrix.
    #[inline]
    pub fn blocks(self, numbers: Range<u64>) -> impl Iterator<Item = Block> {
        let ([down, across], Self { shape, block }) = (self.counts(), self);
        let (line, col) = (numbers.start / across, (numbers.start % across) as usize * block[1]);
        let (mut entry, mut origin) = (line / down, [(line % down) as usize * block[0], col]);
        numbers.map(move |_| {
            let extent = [block[0].min(shape[0] - origin[0]), block[1].min(shape[1] - origin[1])];
            let current = Block { entry, origin, shape: extent };
            origin[1] += extent[1];
            if origin[1] == shape[1] {
                origin = [origin[0] + extent[0], 0];
            }
            if origin[0] == shape[0] {
                (entry, origin) = (entry + 1, [0, 0]);
            }
            current
        })
    }
}
