//! Where packed weights go.

use crate::error::{Error, error, try_filled};

/// The most bytes that are packed and then handed on.
pub const PIECE_BYTES: u64 = 16 << 20;

/// Memory that is written a piece at a time, so that a GPU's needs no whole copy on the host.
pub trait Destination {
    /// Has `fill` write the `len` bytes at `offset`, which are at most [`PIECE_BYTES`]. What it finds there is unspecified.
    fn write(&mut self, offset: u64, len: u64, fill: impl FnOnce(&mut [u8]) -> Result<(), Error>) -> Result<(), Error>;

    /// Copies any number of `bytes` to `offset`.
    fn copy(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let mut pieces = bytes.chunks(PIECE_BYTES as usize).zip((offset..).step_by(PIECE_BYTES as usize));
        pieces.try_for_each(|(piece, offset)| {
            self.write(offset, piece.len() as u64, |to| {
                to.copy_from_slice(piece);
                Ok(())
            })
        })
    }
}

/// Host memory that starts on a cache line.
pub struct AlignedBytes {
    all: Vec<u8>,
    first: usize,
    len: usize,
}

impl AlignedBytes {
    const ALIGNMENT: usize = 64;

    pub fn zeroed(len: u64) -> Result<Self, Error> {
        let too_large = |_| error!(TooLarge, "{len} bytes of weights are more than any memory holds");
        let len = usize::try_from(len).map_err(too_large)?;
        let all: Vec<u8> = try_filled(len.saturating_add(Self::ALIGNMENT), "for the weights")?;
        Ok(Self { first: all.as_ptr().addr().wrapping_neg() % Self::ALIGNMENT, all, len })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.all[self.first..][..self.len]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.all[self.first..][..self.len]
    }

    /// Its address, for reading until it is next borrowed.
    pub fn address(&self) -> u64 {
        (self.all.as_ptr().expose_provenance() + self.first) as u64
    }
}

impl Destination for AlignedBytes {
    fn write(&mut self, offset: u64, len: u64, fill: impl FnOnce(&mut [u8]) -> Result<(), Error>) -> Result<(), Error> {
        fill(&mut self.bytes_mut()[offset as usize..][..len as usize])
    }
}
