//! The layout of a block's shared memory.

use super::block::min;

/// A product's shared memory: its stages, a staging area and a cluster reduce's barrier for each multiplying warp,
/// and each stage's controls.
///
/// It is sized for each launch. Where A has few rows the stages shrink and multiply, and a short product takes few.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct SmemLayout {
    /// The rows of A in a stage. `wgmma` reads on into whatever follows, for rows of C that are never stored.
    pub a_rows: u32,
    /// Bytes of a stage.
    pub stage_bytes: u32,
    /// Stages in the pipeline.
    pub stages: u32,
    /// The offset past the last.
    pub stages_end: u32,
    /// The offset of the staging areas.
    pub staging: u32,
    /// Bytes of each.
    pub staging_bytes: u32,
    /// The offset of the stages' controls.
    pub controls: u32,
    /// The offset of the cluster reduces' barriers.
    pub reduce_barriers: u32,
    /// The columns that a block finishes in one.
    pub finished_cols: u32,
    /// Bytes in all.
    pub shared_bytes: u32,
    /// The steps whose input a block asks to have cached while the previous kernel is still running. Portable kernels for
    /// weights stay that far ahead.
    pub prefetch_steps: u32,
    /// Whether a block lets the next kernel start as soon as it starts itself, while earlier ones may still run.
    pub launches_dependents_early: bool,
}

impl SmemLayout {
    /// Bytes of a stage's two barriers, and of the number and corner of its tile.
    pub const CONTROL_BYTES: u32 = 48;
    /// Bytes of a cluster reduce's barrier.
    pub const REDUCE_BARRIER_BYTES: u32 = 8;

    /// The longest pipeline of up to `most_stages` that fits in `room`, beside the staging areas of `warps`.
    pub(crate) const fn new(stage_bytes: u32, most_stages: u32, [warps, staging_bytes]: [u32; 2], room: u32) -> Self {
        let fit = room.saturating_sub(warps * (staging_bytes + Self::REDUCE_BARRIER_BYTES))
            / (stage_bytes + Self::CONTROL_BYTES);
        let stages = min(fit, most_stages);
        let staging = stages * stage_bytes;
        let controls = staging + warps * staging_bytes;
        let reduce_barriers = controls + stages * Self::CONTROL_BYTES;
        let shared_bytes = reduce_barriers + warps * Self::REDUCE_BARRIER_BYTES;
        Self {
            a_rows: 0,
            stage_bytes,
            stages,
            stages_end: staging,
            staging,
            staging_bytes,
            controls,
            reduce_barriers,
            finished_cols: 0,
            shared_bytes,
            prefetch_steps: 0,
            launches_dependents_early: false,
        }
    }

    /// The same with staging areas of so many `bytes` for its `warps`, which lie over the stages.
    pub(crate) const fn with_staging_over_stages(self, [warps, bytes]: [u32; 2]) -> Self {
        let further = (warps * bytes).saturating_sub(self.controls);
        Self {
            staging: 0,
            staging_bytes: bytes,
            controls: self.controls + further,
            reduce_barriers: self.reduce_barriers + further,
            shared_bytes: self.shared_bytes + further,
            ..self
        }
    }

    /// Whether they do, so that a cluster reduce must wait until no block multiplies.
    #[inline]
    pub const fn stages_double_as_staging(&self) -> bool {
        self.staging == 0
    }
}
