//! Weights in the order in which tensor cores take them.
//!
//! A *tile* has 8 rows and 128 columns, and a *band* is the tiles of the same rows, in order. A warp loads a tile with
//! one or two vectors of codes for each lane, and one or two of scales for each row: a [`Fragment`](super::Fragment).

use super::format::Format;
use crate::types::Divisor;

/// The rows of a tile.
pub const TILE_ROWS: u32 = 8;
/// Its columns.
pub const TILE_COLS: u32 = 128;
/// The columns of a *group*, over which a scaling changes at most once.
pub const GROUP_COLS: u32 = 32;
/// The groups in a row of a tile.
pub const GROUPS: usize = (TILE_COLS / GROUP_COLS) as usize;
/// The *slices* there: halves of a group, which a tensor core takes at once.
pub const SLICES: usize = 2 * GROUPS;
/// The lanes that share a row.
pub const ROW_LANES: u32 = 4;

/// What the codes of a tile are: unsigned integers of so many bits, or floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
#[allow(missing_docs)]
pub enum Codes {
    U4,
    U5,
    U6,
    U8,
    E2M1,
    E4M3,
    E5M2,
}

impl Codes {
    /// The bits of each, which is also the words that a lane has in a tile.
    #[inline]
    pub const fn bits(self) -> u32 {
        match self {
            Self::U4 | Self::E2M1 => 4,
            Self::U5 => 5,
            Self::U6 => 6,
            Self::U8 | Self::E4M3 | Self::E5M2 => 8,
        }
    }

    /// Whether they are integers.
    #[inline]
    pub const fn are_integers(self) -> bool {
        matches!(self, Self::U4 | Self::U5 | Self::U6 | Self::U8)
    }
}

/// How a row of a tile holds its scalings. Unless it has a zero or an offset, integers count from their middle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Scales {
    /// An `f16` scale for each group.
    Half,
    /// An `f16` scale and offset for each.
    HalfAndOffset,
    /// An `f16` scale and zero for each.
    HalfAndZero,
    /// An `f16` scale and offset for all, and for each a byte that multiplies either.
    SubScalesAndOffsets,
    /// An `f16` scale for all, and for each half of a group a signed byte that multiplies it.
    SubScales,
    /// A byte for each, which is a power of two's exponent.
    Exponent,
    /// An `f32` scale for each.
    Single,
}

/// What the tiles of a matrix hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
#[allow(missing_docs)]
pub struct TileFormat {
    pub codes: Codes,
    pub scales: Scales,
    /// Whether a row has just one word of those, for all its groups.
    pub shares_scale: bool,
    /// Whether a weight takes one multiply-add, and not two: see [`Fragment::decode`](super::Fragment::decode).
    pub is_folded: bool,
}

impl TileFormat {
    /// One to fill a place where there are no tiles.
    pub const ANY: Self = Self { codes: Codes::U4, scales: Scales::Half, shares_scale: false, is_folded: false };

    /// That for a source's `format`, in which scalings change after runs of so many columns, if it has one.
    pub const fn of(format: Format, run_len: u64) -> Option<Self> {
        let (codes, scales) = match format {
            Format::Q4_0 => (Codes::U4, Scales::Half),
            Format::Q4_1 => (Codes::U4, Scales::HalfAndOffset),
            Format::Q5_0 => (Codes::U5, Scales::Half),
            Format::Q5_1 => (Codes::U5, Scales::HalfAndOffset),
            Format::Q8_0 => (Codes::U8, Scales::Half),
            Format::Q4K => (Codes::U4, Scales::SubScalesAndOffsets),
            Format::Q5K => (Codes::U5, Scales::SubScalesAndOffsets),
            Format::Q6K => (Codes::U6, Scales::SubScales),
            Format::Awq | Format::Gptq => (Codes::U4, Scales::HalfAndZero),
            Format::Mxfp4 => (Codes::E2M1, Scales::Exponent),
            Format::I8 => (Codes::U8, Scales::Single),
            Format::E4M3 => (Codes::E4M3, Scales::Single),
            Format::E5M2 => (Codes::E5M2, Scales::Single),
            Format::F16 | Format::Bf16 | Format::F32 => return None,
        };
        let fits = run_len >= GROUP_COLS as u64 || matches!(scales, Scales::SubScales);
        if fits {
            Some(Self { codes, scales, shares_scale: run_len >= TILE_COLS as u64, is_folded: true })
        } else {
            None
        }
    }

    /// How much of each a tile has.
    #[inline]
    pub const fn shape(self) -> TileShape {
        let scale_words = match self.scales {
            _ if self.shares_scale => 1,
            Scales::Exponent => 1,
            Scales::Half => 2,
            Scales::SubScalesAndOffsets | Scales::SubScales => 3,
            Scales::HalfAndOffset | Scales::HalfAndZero | Scales::Single => 4,
        };
        TileShape { code_words: self.codes.bits(), scale_words }
    }
}

/// All that it takes to load a tile: the words of codes for each lane, and those of scalings for each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct TileShape {
    pub code_words: u32,
    pub scale_words: u32,
}

impl TileShape {
    /// The words in each of a [`Fragment`](super::Fragment)'s vectors: 0, 1, 2 or 4.
    #[inline]
    pub const fn vector_words(self) -> [u32; 4] {
        let odd = if self.scale_words == 3 { 1 } else { 0 };
        [4, self.code_words - 4, self.scale_words - odd, odd]
    }

    /// The offset in a tile of each of a `lane`'s vectors. Like vectors lie together, and a row's lanes share its scales.
    #[inline]
    pub const fn offsets(self, lane: u32) -> [u32; 4] {
        let ([first, second, third, _], row, lanes) = (self.vector_words(), lane / ROW_LANES, TILE_ROWS * ROW_LANES);
        let scales = (first + second) * lanes;
        [
            4 * first * lane,
            4 * (first * lanes + second * lane),
            4 * (scales + third * row),
            4 * (scales + third * TILE_ROWS + row),
        ]
    }

    /// The bytes of a tile, which are whole sectors.
    #[inline]
    pub const fn bytes(self) -> u32 {
        4 * TILE_ROWS * (ROW_LANES * self.code_words + self.scale_words)
    }
}

/// The bands of a matrix, or of a batch in which each entry starts a band. What pads them decodes to zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Tiles {
    /// The address of the first.
    pub address: u64,
    /// The bytes of each.
    pub band_bytes: u64,
    /// The address of each entry's list of the columns that its tiles hold, as `u32`, or zero if they are in order.
    pub order: u64,
    /// The rows from one entry to the next.
    pub entry_rows: Divisor<u64>,
    /// What they hold.
    pub format: TileFormat,
    /// What they were made from.
    pub source_format: Format,
}

impl Tiles {
    /// Those at address zero for entries of that `shape` from a `source_format`, with their columns in order.
    pub fn new(source_format: Format, format: TileFormat, [rows, cols]: [u64; 2]) -> Self {
        let band_bytes = cols.div_ceil(TILE_COLS.into()) * u64::from(format.shape().bytes());
        let entry_rows = rows.next_multiple_of(TILE_ROWS.into()).into();
        Self { address: 0, band_bytes, order: 0, entry_rows, format, source_format }
    }

    /// The bytes of an entry.
    pub fn entry_bytes(&self) -> u64 {
        self.entry_rows.value() / u64::from(TILE_ROWS) * self.band_bytes
    }

    /// The address of the band that a `row` is in.
    #[inline]
    pub fn band(&self, row: u64) -> u64 {
        self.address + row / u64::from(TILE_ROWS) * self.band_bytes
    }

    /// The address of the list for the entry that a `row` of so many `cols` is in.
    #[inline]
    pub fn order_of(&self, row: u64, cols: u64) -> u64 {
        self.order + self.entry_rows.divide(row).0 * 4 * cols
    }
}
