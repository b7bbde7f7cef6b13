//! The vectors of a tile that one thread moves at a time.

use core::array::from_fn;
use core::mem::{transmute_copy, zeroed};

use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::global;

/// Where some vectors lie in their entry of C: the row and column of the first, and those between neighbours.
#[derive(Clone, Copy)]
pub struct Positions {
    pub first: [u64; 2],
    pub step: [u32; 2],
}

/// The vectors that a thread has under way at once.
pub const IN_FLIGHT: usize = 4;

/// Where one thread's [`IN_FLIGHT`] vectors lie in a slab: evenly spaced down a column, or along the only row.
pub struct Iteration {
    pub first: [u32; 2],
    pub step: [u32; 2],
    /// The rows and columns of the slab, and those of them that exist.
    pub slab: [u32; 2],
    pub inside: [u32; 2],
}

impl Iteration {
    fn unwrapped(&self, i: usize) -> [u32; 2] {
        [self.first[0] + i as u32 * self.step[0], self.first[1] + i as u32 * self.step[1]]
    }

    /// The row and column of vector `i`, wrapped around if the slab is too small for the threads.
    pub fn place(&self, i: usize) -> [u32; 2] {
        [self.unwrapped(i)[0] % self.slab[0], self.unwrapped(i)[1] % self.slab[1]]
    }

    /// `of` each vector's [place](Iteration::place).
    pub fn map<R>(&self, of: impl Fn([u32; 2]) -> R) -> [R; IN_FLIGHT] {
        [of(self.place(0)), of(self.place(1)), of(self.place(2)), of(self.place(3))]
    }

    pub fn is_inside(&self, i: usize) -> bool {
        let ([row, col], [down, across]) = (self.unwrapped(i), self.step.map(|step| step * i as u32));
        (down < self.slab[0]) & (across < self.slab[1]) & (row < self.inside[0]) & (col < self.inside[1])
    }
}

/// Some vectors in global memory.
pub struct Vectors<const COUNT: usize> {
    pub addresses: [u64; COUNT],
    /// Whether each exists.
    pub inside: [bool; COUNT],
    /// The bytes from one element of a vector to the next.
    pub along: i64,
}

impl<const COUNT: usize> Vectors<COUNT> {
    /// Reads and widens vectors of `LEN`, with zeros for those outside. `S` is `T::Scalar` by another name.
    ///
    /// # Safety
    /// The vectors must hold `T`. Each must be wholly inside or outside, and contiguous and aligned if `vectorised`.
    pub unsafe fn read<T: DeviceElement, S: Copy, const LEN: usize>(&self, vectorised: bool) -> [[S; LEN]; COUNT] {
        let mut wide: [[S; LEN]; COUNT] = zeroed();
        if vectorised {
            for i in 0..COUNT {
                let vector: [T; LEN] = global::load_if(self.inside[i], self.addresses[i]);
                wide[i] = from_fn(|j| transmute_copy(&vector[j].widen()));
            }
        } else {
            for i in 0..COUNT {
                for j in 0..LEN {
                    let at = self.addresses[i].wrapping_add_signed(j as i64 * self.along);
                    wide[i][j] = transmute_copy(&global::load_element_if::<T>(self.inside[i], at).widen());
                }
            }
        }
        wide
    }

    /// Rounds and writes those that are inside: whole if `vectorised`, or else their first elements.
    ///
    /// # Safety
    /// As for [`Vectors::read`].
    pub unsafe fn write<T: DeviceElement, S: Copy, const LEN: usize>(
        &self,
        wide: &[[S; LEN]; COUNT],
        vectorised: bool,
    ) {
        for i in 0..COUNT {
            let vector: [T; LEN] = from_fn(|j| T::round(transmute_copy(&wide[i][j])));
            if vectorised {
                global::store_if(self.inside[i], self.addresses[i], vector);
            } else {
                global::store_element_if(self.inside[i], self.addresses[i], vector[0]);
            }
        }
    }
}
