//! The scales of a case's 8-bit inputs.

use oxgemm::{c64, f8e4m3, f8e5m2};
use oxgemm_core::ElementType;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::placement::Placed;
use crate::{Case, Data, Placement};

/// How 8-bit inputs are scaled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scaling {
    /// The rows and columns in a block of A, and of B.
    pub blocks: [[usize; 2]; 2],
    /// How the scales of each lie in memory.
    pub placements: [Placement; 2],
    /// Whether B has the other kind of FP8 than A.
    pub mixes_types: bool,
}

impl Scaling {
    /// A scale for each row of A, and for each column of B.
    pub const PER_ROW: Self = Self::of([[1, usize::MAX], [usize::MAX, 1]]);
    /// Blocks of 1×128 and of 128×128.
    pub const PER_BLOCK: Self = Self::of([[1, 128], [128, 128]]);
    /// A scale for each input.
    pub const PER_TENSOR: Self = Self::of([[usize::MAX; 2]; 2]);

    /// Dense scales for these `blocks`.
    pub const fn of(blocks: [[usize; 2]; 2]) -> Self {
        Self { blocks, placements: [Placement::DENSE; 2], mixes_types: false }
    }
}

/// One input's scales in their buffer, with NaN between them.
pub struct Scales {
    pub placed: Placed,
    pub buffer: Vec<f32>,
}

/// The value of an 8-bit `element` that is nearest to that `share` of its largest. Other types take the share itself.
pub fn quantized(element: ElementType, share: f64) -> f64 {
    match element {
        ElementType::F8E4M3 => f8e4m3::from_f32(share as f32 * 448.0).to_f32().into(),
        ElementType::F8E5M2 => f8e5m2::from_f32(share as f32 * 57344.0).to_f32().into(),
        ElementType::I8 => (share * 127.0).round(),
        _ => share,
    }
}

impl Case {
    /// A's type and B's.
    pub(crate) fn input_types(&self) -> [ElementType; 2] {
        match self.types[0] {
            ElementType::F8E4M3 if self.scaling.mixes_types => [ElementType::F8E4M3, ElementType::F8E5M2],
            ElementType::F8E5M2 if self.scaling.mixes_types => [ElementType::F8E5M2, ElementType::F8E4M3],
            input => [input; 2],
        }
    }

    /// Draws the scales of A or B, as `input` 0 or 1, and multiplies its `values` by them, if it has 8 bits.
    pub(crate) fn scale(&self, input: usize, values: &mut [c64]) -> Scales {
        let (element, [rows, cols], block) =
            (self.input_types()[input], self.shapes()[input], self.scaling.blocks[input]);
        let (shape, entries) = ([rows.div_ceil(block[0]), cols.div_ceil(block[1])], self.entries_of(input));
        let placed = self.scaling.placements[input].resolve(shape, self.batch_of(input));
        if !element.is_quantized() {
            return Scales { placed, buffer: Vec::new() };
        }
        let (mut buffer, mut rng) =
            (vec![f32::NAN; placed.len], SmallRng::seed_from_u64(self.seed ^ (1 + input as u64)));
        for index in placed.indices(entries) {
            buffer[index] = match self.data {
                Data::Integers => [1.0, 2.0, -1.0, 0.5][rng.random_range(0..4)],
                Data::Random => rng.random_range(0.25..1.0) / quantized(element, 1.0) as f32,
            };
        }
        let scales = Vec::from_iter(placed.indices(entries).map(|index| buffer[index]));
        for (i, value) in values.iter_mut().enumerate() {
            let (entry, row, col) = (i / cols / rows, i / cols % rows, i % cols);
            *value *= f64::from(scales[(entry * shape[0] + row / block[0]) * shape[1] + col / block[1]]);
        }
        Scales { placed, buffer }
    }
}
