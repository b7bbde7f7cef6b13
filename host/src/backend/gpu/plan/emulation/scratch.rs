//! Where an emulated product keeps its bounds, units, pieces and sums.

use oxgemm_core::ElementType;
use oxgemm_core::emulation::{LineBounds, MODULI, Scheme};
use oxgemm_core::kernel::Planes;
use oxgemm_core::problem::{Problem, dim};

use crate::backend::gpu::scratch_layout::ALIGNMENT;
use crate::backend::gpu::tiling::Tiling;

/// Each pair is A's and B's. Sizes saturate.
pub struct Scratch {
    /// The address of the guard's bounds.
    pub bounds: u64,
    /// Those of the whole inputs.
    pub units: [Planes; 2],
    /// Those of a panel.
    pub pieces: [Planes; 2],
    /// Those of a panel, unless the product of the pieces writes C itself.
    pub sums: Option<Planes>,
    pub end: u64,
}

/// The real numbers of a line of pieces, with its padding.
pub fn padded_depth(problem: &Problem<'_>) -> u64 {
    (problem.depth().unwrap_or(1) * u64::from(problem.types().a.parts())).next_multiple_of(Planes::TILE[1].into())
}

/// The lines of pieces for so many of an `input`'s, with their padding.
pub fn padded_lines(problem: &Problem<'_>, input: usize, lines: u64) -> u64 {
    lines.next_multiple_of(Planes::TILE[0].into()) * if input == 1 { problem.types().a.parts().into() } else { 1 }
}

impl Scratch {
    /// That from an `address` on, for a `problem` with this `tiling`.
    pub fn new(scheme: Scheme, problem: &Problem<'_>, tiling: &Tiling, address: u64) -> Self {
        let mut end = address + (size_of::<[LineBounds; 2]>() as u64).next_multiple_of(ALIGNMENT);
        let mut take = |entries: u64, planes: u64, lines: u64, line_pitch: u64| {
            let (address, plane_pitch) = (end, lines.saturating_mul(line_pitch));
            let entry_pitch = plane_pitch.saturating_mul(planes);
            end = end.saturating_add(entry_pitch.saturating_mul(entries)).min(1 << 62).next_multiple_of(ALIGNMENT);
            Planes { address, entry_pitch: if entries == 1 { 0 } else { entry_pitch }, plane_pitch, line_pitch }
        };
        let (element, depth, moduli) = (problem.types().a, padded_depth(problem), MODULI.len() as u64);
        let ([entries, rows, cols, _], size) = (tiling.panel_len, u64::from(element.part().size()));
        let all = [&problem.a, &problem.b].map(|input| input.map_or(1, |it| it.batch.entries()));
        let units = [0, 1].map(|input| take(all[input], 1, tiling.extent[dim::M + input], size));
        let lines = [padded_lines(problem, 0, rows), padded_lines(problem, 1, cols)];
        let pieces = [0, 1].map(|input| match scheme {
            // The planes of a line follow one another, and make one long line.
            Scheme::Halves => Planes {
                plane_pitch: 2 * depth,
                ..take(all[input].min(entries), 1, lines[input], scheme.bytes() * depth)
            },
            Scheme::Residues => take(all[input].min(entries), moduli, lines[input], depth),
        });
        let sums = match element {
            ElementType::F32 => None,
            ElementType::C32 => Some(take(entries, 1, rows, lines[1] * size)),
            _ => Some(take(entries, moduli, rows, lines[1])),
        };
        Self { bounds: address, units, pieces, sums, end }
    }
}
