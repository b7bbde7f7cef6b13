//! The shared memory of a launch, and how it overlaps the kernels before and after it.

use oxgemm_core::kernel::{Family, Matrix, REDUCE_BYTES, SYSTEM_BYTES, Sm90, SmemLayout};
use oxgemm_core::problem::Problem;
use oxgemm_core::ptx::Arch;

use super::candidate::Candidate;
use crate::backend::gpu::props::DeviceProps;

/// Whether `blocks` that each take up to `steps` let the next kernel start at once, by PDL.
///
/// The blocks of several waiting kernels pile up unevenly, which only a small grid does not mind.
pub fn launches_dependents_early(props: &DeviceProps, blocks: u32, steps: u32) -> bool {
    steps <= Sm90::OVERLAP && blocks <= props.multiprocessors / 4
}

/// The shared memory for `blocks` that each take up to `steps`, and read A as `a` says.
pub fn layout(
    props: &DeviceProps,
    candidate: Candidate,
    problem: &Problem<'_>,
    a: &Matrix,
    blocks: u32,
    steps: u32,
) -> SmemLayout {
    let (Candidate { variant, cluster, split_k }, multiprocessors) = (candidate, props.multiprocessors);
    let launches_dependents_early = launches_dependents_early(props, blocks, steps);
    if let Some(multistage) = variant.multistage() {
        let (mut smem, turns) = (multistage.smem(steps), blocks.div_ceil(multiprocessors));
        // Blocks that PDL starts early go wherever there is room. So leave none for more than an even share.
        if props.arch() == Arch::Sm90 && turns < variant.resident_blocks && !launches_dependents_early {
            smem.shared_bytes = smem.shared_bytes.max((props.shared_bytes + SYSTEM_BYTES) / (turns + 1));
        }
        return SmemLayout { launches_dependents_early, ..smem };
    }
    match (variant.family, &variant.geometry) {
        (Family::Sm90, _) => {
            let rows = Some(problem.c.rows.len).filter(|_| !a.column_major);
            sm90_layout(props, &candidate, rows, blocks, steps)
        }
        (Family::Unaligned, Some(geometry)) => {
            let prefetches = split_k == 1 && blocks <= multiprocessors * variant.resident_blocks;
            SmemLayout {
                prefetch_steps: if prefetches { geometry.block_config.stages } else { 0 },
                launches_dependents_early,
                ..geometry.unaligned_smem(steps, cluster[2] > 1)
            }
        }
        // An input that is absent needs no tile.
        (Family::Transpose, _) if problem.b.is_none() => {
            SmemLayout { shared_bytes: variant.shared_bytes / 2, ..SmemLayout::default() }
        }
        _ => SmemLayout { shared_bytes: variant.shared_bytes, ..SmemLayout::default() },
    }
}

/// That of the sm90 kernel. Where A lies along k, its stages shrink to the `rows` that it has.
pub fn sm90_layout(
    props: &DeviceProps,
    candidate: &Candidate,
    rows: Option<u64>,
    blocks: u32,
    steps: u32,
) -> SmemLayout {
    let Candidate { variant, cluster, split_k } = *candidate;
    // A pair splits the rows of A between them, and a copy starts on a whole swizzle of 8.
    let needed = rows.map_or(u64::MAX, |rows| rows.next_multiple_of((8 * cluster[1]).into()));
    // With room for one of its blocks, the reduce kernel is ready when the partial accumulators are.
    let spare = if split_k > 1 { REDUCE_BYTES + SYSTEM_BYTES } else { 0 };
    let a_rows = needed.min(variant.tile[0].into()) as u32;
    let smem = Sm90::new(variant.types.a, variant.tile).smem(a_rows, steps, cluster[2] > 1, spare);
    // Prefetching delays the first loads, so it pays only if there is room to start beside a kernel like this one.
    let is_small = steps <= Sm90::OVERLAP && 2 * smem.shared_bytes < props.shared_bytes;
    let prefetches = is_small || blocks <= props.multiprocessors * variant.resident_blocks / 2;
    let prefetch_steps = if prefetches { steps.min(Sm90::OVERLAP) } else { 0 };
    SmemLayout { prefetch_steps, launches_dependents_early: launches_dependents_early(props, blocks, steps), ..smem }
}
