//! How a kernel takes its inputs.

use core::mem::transmute;

use super::block::MMA_COLS;
use crate::weights::{Format, StoredWeights, TileShape};

/// How a kernel takes its inputs, as a word that the host writes into its module like an
/// [`EpilogueConfig`](super::EpilogueConfig). The default suits every kernel that does not ask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InputConfig(pub u32);

impl InputConfig {
    const SWAPPED: u32 = 1;
    const MN_MAJOR_SHIFT: u32 = 1;
    const NARROW_SHIFT: u32 = 3;
    const IN_HALVES: u32 = 1 << 5;
    const INTEGERS: u32 = 1 << 6;
    const SCALES_EACH_STEP: u32 = 1 << 7;
    const COLUMN_SCALES: u32 = 1 << 8;
    const SHARES_K: u32 = 1 << 9;
    const SHORT_BLOCKS: u32 = 1 << 10;
    const SCALE_PER_COLUMN: u32 = 1 << 11;
    const TILES: u32 = 1 << 12;
    const SHARES_SCALE: u32 = 1 << 13;
    const FOLDED: u32 = 1 << 14;
    const ORDER: u32 = 1 << 15;
    const ROW_LIST: u32 = 1 << 16;
    const CODE_WORDS_SHIFT: u32 = 17;
    const SCALE_WORDS_SHIFT: u32 = 21;
    const FORMAT_SHIFT: u32 = 24;
    const PAIRS: u32 = 1 << 29;
    /// Only kernels for weights have those, and only others this.
    const HALF_BYTES: u32 = Self::PAIRS;
    const TRIM_SHIFT: u32 = 30;

    /// That of the sm90 kernel.
    pub fn sm90(is_swapped: bool, is_k_major: [bool; 2]) -> Self {
        Self(u32::from(is_swapped) | cleared(is_k_major) << Self::MN_MAJOR_SHIFT)
    }

    /// That of a multistage kernel.
    pub fn multistage(has_chunks: [bool; 2], copies_halves: bool) -> Self {
        Self(cleared(has_chunks) << Self::NARROW_SHIFT).with(Self::IN_HALVES, copies_halves)
    }

    /// That of the kernel for dot products with weights, which may load X in pairs.
    pub fn weight_dots(has_pairs: bool, has_whole_tiles: bool) -> Self {
        Self::multistage([has_pairs, has_whole_tiles], false)
    }

    /// That of the kernel that quantises, whose x and values count as its two inputs.
    pub fn quantize(has_chunks: [bool; 2], has_short_blocks: bool, has_scale_per_column: bool) -> Self {
        Self::multistage(has_chunks, false)
            .with(Self::SHORT_BLOCKS, has_short_blocks)
            .with(Self::SCALE_PER_COLUMN, has_scale_per_column)
    }

    fn with(self, flag: u32, is_set: bool) -> Self {
        Self(self.0 | if is_set { flag } else { 0 })
    }

    /// The same where so many blocks of a cluster share k.
    pub fn with_cluster_k(self, cluster_k: u32) -> Self {
        self.with(Self::SHARES_K, cluster_k > 1)
    }

    /// The same for 8-bit inputs, with these answers to the last three questions below.
    pub fn scaled(self, are_integers: bool, scales_each_step: bool, has_column_scales: bool) -> Self {
        self.with(Self::INTEGERS, are_integers)
            .with(Self::SCALES_EACH_STEP, scales_each_step)
            .with(Self::COLUMN_SCALES, has_column_scales)
    }

    /// The same, with this answer to [`InputConfig::are_half_bytes`].
    pub fn with_half_bytes(self, are_half_bytes: bool) -> Self {
        self.with(Self::HALF_BYTES, are_half_bytes)
    }

    /// The same for a kernel that reads `weights`, and heeds any order of their columns if it `follows_order`.
    pub fn with_weights(self, weights: &StoredWeights, follows_order: bool) -> Self {
        let word = self.0 | (weights.format() as u32) << Self::FORMAT_SHIFT;
        let Some(tiles) = weights.tiles() else { return Self(word) };
        let TileShape { code_words, scale_words } = tiles.format.shape();
        Self(word | Self::TILES | code_words << Self::CODE_WORDS_SHIFT | scale_words << Self::SCALE_WORDS_SHIFT)
            .with(Self::SHARES_SCALE, tiles.format.shares_scale)
            .with(Self::FOLDED, tiles.format.is_folded)
            .with(Self::ORDER, follows_order && tiles.order != 0)
    }

    /// The same for one that gives them to the tensor cores, with this answer to [`InputConfig::decodes_pairs`].
    pub fn with_pairs(self, decodes_pairs: bool) -> Self {
        self.with(Self::PAIRS, decodes_pairs)
    }

    /// The same for one with that [`InputConfig::trim`].
    pub fn with_trim(self, trim: u32) -> Self {
        Self(self.0 | (trim / MMA_COLS) << Self::TRIM_SHIFT)
    }

    /// The same for one that decodes the rows in a list.
    pub fn with_row_list(self, has_list: bool) -> Self {
        self.with(Self::ROW_LIST, has_list)
    }

    /// Whether the weights are in tiles, and not as their source has them.
    #[inline]
    pub fn has_tiles(self) -> bool {
        self.0 & Self::TILES != 0
    }

    /// The shape of those.
    #[inline]
    pub fn tile_shape(self) -> TileShape {
        TileShape {
            code_words: self.0 >> Self::CODE_WORDS_SHIFT & 15,
            scale_words: self.0 >> Self::SCALE_WORDS_SHIFT & 7,
        }
    }

    /// Their format's [`shares_scale`](crate::weights::TileFormat::shares_scale).
    #[inline]
    pub fn shares_scale(self) -> bool {
        self.0 & Self::SHARES_SCALE != 0
    }

    /// Its [`is_folded`](crate::weights::TileFormat::is_folded).
    #[inline]
    pub fn is_folded(self) -> bool {
        self.0 & Self::FOLDED != 0
    }

    /// Whether they are [decoded in pairs](crate::weights::Fragment::decode_pairs).
    #[inline]
    pub fn decodes_pairs(self) -> bool {
        self.0 & Self::PAIRS != 0
    }

    /// The columns that the sm90 kernel leaves out of its tile, if it takes weights.
    #[inline]
    pub fn trim(self) -> u32 {
        (self.0 >> Self::TRIM_SHIFT) * MMA_COLS
    }

    /// The format that the weights came in.
    #[inline]
    pub fn weight_format(self) -> Format {
        // SAFETY: formats are numbered from zero to that last one. A table of them would be in global memory.
        unsafe { transmute::<u32, Format>((self.0 >> Self::FORMAT_SHIFT & 31).min(Format::F32 as u32)) }
    }

    /// Whether the tiles' columns have an order of their own, which the kernel must follow.
    #[inline]
    pub fn has_order(self) -> bool {
        self.0 & Self::ORDER != 0
    }

    /// Whether a list names the rows of weights to decode.
    #[inline]
    pub fn has_row_list(self) -> bool {
        self.0 & Self::ROW_LIST != 0
    }

    /// Whether the sm90 kernel computes `Cᵀ = Bᵀ·Aᵀ`, and transposes that as it stores it.
    ///
    /// `wgmma` takes rows 64 at a time and columns 8 at a time, so this fits a tile to the rows that C has.
    #[inline]
    pub fn is_swapped(self) -> bool {
        self.0 & Self::SWAPPED != 0
    }

    /// Whether the blocks of a cluster share a tile's values of k.
    #[inline]
    pub fn shares_k(self) -> bool {
        self.0 & Self::SHARES_K != 0
    }

    /// Whether the scales that `Quantize` finds can change within a vector.
    #[inline]
    pub fn has_short_blocks(self) -> bool {
        self.0 & Self::SHORT_BLOCKS != 0
    }

    /// Whether they do, but all of a thread's vectors have the same ones.
    #[inline]
    pub fn has_scale_per_column(self) -> bool {
        self.0 & Self::SCALE_PER_COLUMN != 0
    }

    /// Whether the lines of the sm90 kernel's `input`, 0 or 1, run along k.
    #[inline]
    pub fn is_k_major(self, input: usize) -> bool {
        self.0 >> Self::MN_MAJOR_SHIFT & 1 << input == 0
    }

    /// Whether a kernel copies that `input` in chunks, and not in narrow pieces.
    #[inline]
    pub fn has_chunks(self, input: usize) -> bool {
        self.0 >> Self::NARROW_SHIFT & 1 << input == 0
    }

    /// Whether the kernel for dot products with weights has no ragged tile at the end of k.
    #[inline]
    pub fn has_whole_tiles(self) -> bool {
        self.has_chunks(1)
    }

    /// Whether it copies a single complex element in halves, since some are not aligned to their whole size.
    #[inline]
    pub fn copies_halves(self) -> bool {
        self.0 & Self::IN_HALVES != 0
    }

    /// Whether 8-bit inputs are `i8`, whose sums the tensor cores keep in `i32`.
    #[inline]
    pub fn are_integers(self) -> bool {
        self.0 & Self::INTEGERS != 0
    }

    /// Whether they are [the bytes of `f16`](crate::ElementType::HalfByte).
    #[inline]
    pub fn are_half_bytes(self) -> bool {
        self.0 & Self::HALF_BYTES != 0
    }

    /// Whether each step's sums are scaled, and not just the tile's: since the scales change along k, or since `i32`
    /// could wrap.
    #[inline]
    pub fn scales_each_step(self) -> bool {
        self.0 & Self::SCALES_EACH_STEP != 0
    }

    /// Whether the sm90 kernel gives each step of 8-bit inputs sums of its own. The tensor cores keep only some 14 bits
    /// of FP8's.
    #[inline]
    pub fn has_partial_sums(self) -> bool {
        !self.are_integers() || self.scales_each_step()
    }

    /// Whether B's scales can change within a [part](super::Sm90::part_cols) of the sm90 kernel's tile.
    #[inline]
    pub fn has_column_scales(self) -> bool {
        self.0 & Self::COLUMN_SCALES != 0
    }
}

/// A bit for each of two flags that is not set.
fn cleared([first, second]: [bool; 2]) -> u32 {
    u32::from(!first) | u32::from(!second) << 1
}
