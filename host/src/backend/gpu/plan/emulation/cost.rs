//! The clocks of an emulated product and of the native one, from the rates of the GPU's units. They only have to tell those apart.

use oxgemm_core::ElementType;
use oxgemm_core::emulation::Scheme;
use oxgemm_core::kernel::Family;
use oxgemm_core::problem::Problem;

use super::Emulation;
use super::scratch::{padded_depth, padded_lines};
use crate::backend::gpu::props::DeviceProps;

/// What a kernel takes to start and to end.
const LAUNCH_CLOCKS: f64 = 6000.0;
/// The share of its peak that memory reaches, and that the native kernels do.
const SUSTAINED: f64 = 0.85;
/// What a tile of pieces costs apart from its columns, in columns, and apart from its depth, in bytes.
const TILE_OVERHEAD: [f64; 2] = [48.0, 512.0];

/// The clocks of the native product, if it fills the GPU.
pub fn native_clocks(problem: &Problem<'_>, props: &DeviceProps) -> f64 {
    let (input, lanes) = (problem.types().a, if props.capability <= 80 { 64.0 } else { 128.0 });
    let each_clock = match input.part() {
        ElementType::F32 => lanes,
        // Up to Hopper, the tensor cores double it.
        _ if props.has_fast_f64() && props.capability <= 90 => lanes,
        _ => lanes / f64::from(props.f64_ratio.max(1)),
    };
    let work = problem.work() as f64 * f64::from(input.parts().pow(2));
    LAUNCH_CLOCKS + work / (SUSTAINED * each_clock * f64::from(props.multiprocessors))
}

impl Emulation {
    /// The bytes of a line that a multiprocessor's tensor cores multiply for one result in a clock.
    fn rate(&self, props: &DeviceProps) -> f64 {
        match (self.candidate.variant.family, props.has_fast_f64(), self.scheme) {
            (Family::Sm90, ..) => 4096.0,
            (_, true, Scheme::Residues) => 2048.0,
            // Adding each instruction's sums takes half as long as the instruction.
            (_, true, Scheme::Halves) => 1365.0,
            (_, false, Scheme::Residues) => 1024.0,
            // GeForce cards add `f16` to `f32` at half their rate.
            (_, false, Scheme::Halves) => 512.0,
        }
    }

    pub(super) fn clocks(&self, problem: &Problem<'_>, props: &DeviceProps) -> f64 {
        let Self { scheme, candidate, tiling, .. } = self;
        let ([entries, rows, cols, _], [_, down, across, _]) = (tiling.panel_len, tiling.counts());
        let ([m, n, _], input) = (candidate.tile().map(f64::from), problem.types().a);
        let (depth, width) = (padded_depth(problem) as f64, padded_lines(problem, 1, cols));
        let (products, line_bytes) = if *scheme == Scheme::Halves { (1, scheme.bytes()) } else { (scheme.bytes(), 1) };
        let blocks = candidate.tiles([entries * products, rows, width]) * u64::from(candidate.cluster_len());
        let tile = m * (n + TILE_OVERHEAD[0]) * (depth * line_bytes as f64 + TILE_OVERHEAD[1]) / self.rate(props);
        let multiplying = blocks.div_ceil(props.multiprocessors.into()) as f64 * tile;

        // A is split again for each column of panels, unless it stays whole.
        let (size, piece_bytes) = (f64::from(input.part().size()), scheme.bytes() as f64);
        let [of_a, of_b] =
            [&problem.a, &problem.b].map(|it| it.map_or(0, |it| it.elements()) as f64 * f64::from(input.parts()));
        let splitting = of_a * if down > 1 { across as f64 } else { 1.0 } * (size + piece_bytes)
            + of_b * (size + piece_bytes * f64::from(input.parts()));
        let sum_bytes = match input {
            ElementType::F32 => 0.0,
            ElementType::C32 => 2.0 * size,
            _ => 2.0 * piece_bytes,
        };
        let joining = problem.c.elements() as f64 * f64::from(input.parts()) * (size + sum_bytes);
        let bytes = (of_a + of_b) * size + splitting + joining;
        tiling.count() as f64 * (multiplying + 3.0 * LAUNCH_CLOCKS)
            + 5.0 * LAUNCH_CLOCKS
            + bytes / (SUSTAINED * f64::from(props.memory_bytes))
    }
}
