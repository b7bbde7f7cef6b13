//! The instruction that a multistage kernel multiplies with, and the warps that issue it.

/// What does a multistage kernel's arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MmaAtom {
    /// Fused multiply-adds, in which each thread keeps a tile of `registers`, and reads `vector` elements at a time.
    #[allow(missing_docs)]
    Fma { vector: u32, registers: [u32; 2] },
    /// The 16-bit tensor cores.
    Hmma,
    /// The 8-bit tensor cores for `i8`, and the 16-bit ones for FP8.
    Imma,
    /// The 16-bit tensor cores, with weights for B, which it loads and decodes itself.
    Decoding,
    /// The tensor cores for `f64` or for TF32, `depth` values of k at a time.
    #[allow(missing_docs)]
    Wide { depth: u32 },
}

impl MmaAtom {
    /// Whether it is [`MmaAtom::Fma`].
    pub const fn is_fma(self) -> bool {
        matches!(self, Self::Fma { .. })
    }

    /// Whether B passes through the stages.
    pub const fn stages_b(self) -> bool {
        !matches!(self, Self::Decoding)
    }

    /// Whether the inputs that do must lie along k, in chunks.
    pub const fn needs_k_major(self) -> bool {
        matches!(self, Self::Imma | Self::Decoding)
    }
}

/// A multistage kernel's choices beyond its tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockConfig {
    /// A block's warps down, across and along k.
    pub warps: [u32; 3],
    /// The steps that shared memory holds.
    pub stages: u32,
    /// How many blocks should fit on a multiprocessor, which caps the registers.
    pub resident: u32,
    /// The arithmetic.
    pub atom: MmaAtom,
}

impl BlockConfig {
    /// The values of k that the atom takes at once.
    pub const fn depth(&self) -> u32 {
        match self.atom {
            MmaAtom::Fma { .. } => 1,
            MmaAtom::Hmma | MmaAtom::Decoding => 16,
            MmaAtom::Imma => 32,
            MmaAtom::Wide { depth } => depth,
        }
    }

    /// The elements that a thread reads from a stage at a time, if that is a choice.
    pub const fn vector(&self) -> u32 {
        if let MmaAtom::Fma { vector, .. } = self.atom { vector } else { 1 }
    }
}

/// A [`BlockConfig`] for [`MmaAtom::Fma`].
pub const fn fma(warps: [u32; 3], stages: u32, resident: u32, vector: u32, registers: [u32; 2]) -> BlockConfig {
    BlockConfig { warps, stages, resident, atom: MmaAtom::Fma { vector, registers } }
}

/// A [`BlockConfig`] for [`MmaAtom::Hmma`].
pub const fn hmma(warps: [u32; 3], stages: u32, resident: u32) -> BlockConfig {
    BlockConfig { warps, stages, resident, atom: MmaAtom::Hmma }
}

/// A [`BlockConfig`] for [`MmaAtom::Decoding`].
pub const fn decoding(warps: [u32; 3], stages: u32, resident: u32) -> BlockConfig {
    BlockConfig { warps, stages, resident, atom: MmaAtom::Decoding }
}

/// A [`BlockConfig`] for [`MmaAtom::Imma`].
pub const fn imma(warps: [u32; 3], stages: u32, resident: u32) -> BlockConfig {
    BlockConfig { warps, stages, resident, atom: MmaAtom::Imma }
}

/// A [`BlockConfig`] for [`MmaAtom::Wide`].
pub const fn wide(warps: [u32; 3], stages: u32, resident: u32, depth: u32) -> BlockConfig {
    BlockConfig { warps, stages, resident, atom: MmaAtom::Wide { depth } }
}
