//! The shared memory of a launch, and how it overlaps the kernels before and after it.

use oxgemm_core::kernel::{Family, SYSTEM_BYTES, Sm90, SmemLayout, Variant};
use oxgemm_core::problem::Problem;
use oxgemm_core::ptx::Arch;

use super::candidate::Candidate;
use crate::backend::gpu::props::DeviceProps;

/// The steps by which the L2 cache is ahead of a multistage kernel's loads of weights.
const WEIGHT_STEPS_AHEAD: u32 = 3;
/// The same for the dot kernel, which is slower with more.
const DOT_WEIGHT_STEPS_AHEAD: u32 = 2;
/// What the GPU rounds a block's shared memory up to.
const ALLOCATION_BYTES: u32 = 128;

/// Whether `blocks` that each take up to `steps` let the next kernel start at once, by PDL.
///
/// The blocks of several waiting kernels pile up unevenly, which only a small grid does not mind.
pub fn launches_dependents_early(props: &DeviceProps, blocks: u32, steps: u32) -> bool {
    steps <= Sm90::OVERLAP && blocks <= props.multiprocessors / 4
}

/// The shared memory that is just too much for a multiprocessor to take more than an even share of `blocks`.
///
/// Blocks that PDL starts early go wherever there is room. This is 0 where there is no PDL, or where no more would fit anyway.
pub fn even_share_bytes(props: &DeviceProps, variant: &Variant, blocks: u32) -> u32 {
    let share = blocks.div_ceil(props.multiprocessors);
    match props.arch() == Arch::Sm90 && share < variant.resident_blocks {
        true => (props.shared_bytes + SYSTEM_BYTES) / (share + 1) - SYSTEM_BYTES + ALLOCATION_BYTES,
        false => 0,
    }
}

/// The shared memory for `blocks` that each take up to `steps`, on any kernel but the sm90 and the packed ones.
pub fn layout(props: &DeviceProps, candidate: Candidate, problem: &Problem<'_>, blocks: u32, steps: u32) -> SmemLayout {
    let (Candidate { variant, cluster, split_k, .. }, multiprocessors) = (candidate, props.multiprocessors);
    let launches_dependents_early = launches_dependents_early(props, blocks, steps);
    if let Some(multistage) = variant.multistage() {
        let mut smem = multistage.smem(steps);
        if !launches_dependents_early {
            smem.shared_bytes = smem.shared_bytes.max(even_share_bytes(props, variant, blocks));
        }
        let prefetch_steps = if variant.has_weights() { WEIGHT_STEPS_AHEAD } else { 0 };
        return SmemLayout { launches_dependents_early, prefetch_steps, ..smem };
    }
    match (variant.family, &variant.geometry) {
        (Family::Unaligned, Some(geometry)) => {
            let prefetches = split_k == 1 && blocks <= multiprocessors * variant.resident_blocks;
            SmemLayout {
                prefetch_steps: if prefetches { geometry.block_config.stages } else { 0 },
                launches_dependents_early,
                ..geometry.unaligned_smem(steps, cluster[2])
            }
        }
        (Family::Gemv, _) if variant.has_weights() => SmemLayout {
            shared_bytes: variant.shared_bytes.max(even_share_bytes(props, variant, blocks)),
            prefetch_steps: DOT_WEIGHT_STEPS_AHEAD,
            launches_dependents_early: true,
            ..SmemLayout::default()
        },
        (Family::Decode, Some(geometry)) => geometry.smem(1),
        // An input that is absent needs no tile.
        (Family::Transpose, _) if problem.b.is_none() => {
            SmemLayout { shared_bytes: variant.shared_bytes / 2, ..SmemLayout::default() }
        }
        _ => SmemLayout { shared_bytes: variant.shared_bytes, ..SmemLayout::default() },
    }
}
