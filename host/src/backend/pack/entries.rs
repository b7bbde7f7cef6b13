//! A checkpoint's entries where they lie, for packing them in another order.

use std::ops::Range;

use oxgemm_core::weights::Source;

use super::destination::AlignedBytes;
use super::{Checkpoint, Part, copy_view};
use crate::backend::cpu::Cpu;
use crate::error::Error;

/// What packed weights may take beyond 1.25 times their source.
const SPARE_BYTES: u64 = 4096;

/// One matrix of a batch.
pub struct Entry<'e> {
    pub number: u64,
    /// Its arrays, which can be read while it lives, and its rows of those.
    pub source: &'e Source,
    pub rows: Range<u64>,
    /// Its columns, sorted by their groups, unless they are in order as they are.
    pub order: Option<&'e [u32]>,
}

impl Entry<'_> {
    /// The bytes of a list of the column at each place.
    pub fn list(&self) -> Vec<u8> {
        let col_at = |place: u32| self.order.map_or(place, |order| order[place as usize]);
        Vec::from_iter((0..self.source.cols as u32).flat_map(|place| col_at(place).to_le_bytes()))
    }
}

/// The columns, sorted by the groups that a `g_idx` gives them. That is `None` if they are in order as they are.
fn sorted_cols(list: &[u8]) -> Option<Vec<u32>> {
    let group = |col: &u32| u32::from_le_bytes(list.as_chunks().0[*col as usize]);
    let mut order = Vec::from_iter(0..(list.len() / 4) as u32);
    if order.is_sorted_by_key(group) {
        return None;
    }
    order.sort_by_key(group);
    Some(order)
}

/// A power of two, up to `most`, such that, once the columns are sorted, each group of a `g_idx` starts at a multiple of it.
fn sorted_run_len(list: &[u8], most: u64) -> u64 {
    let mut groups = Vec::from_iter(list.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)));
    groups.sort_unstable();
    let starts = (1..groups.len()).filter(|&place| groups[place - 1] != groups[place]);
    1 << starts.fold(most as usize, |all, start| all | start).trailing_zeros()
}

impl Checkpoint<'_> {
    /// A power of two, up to `most`, at whose multiples alone the scales of sorted columns change; and whether any need sorting.
    pub fn runs(&self, most: u64) -> Result<(u64, bool), Error> {
        let source = self.source_at(1);
        let unlisted = Source { arrays: [0; 4], ..source }.run_len(most);
        let (mut run_len, mut has_lists) = (if source.has_group_list() { most } else { unlisted }, false);
        if source.has_group_list() {
            self.for_each_part(|_, part| {
                let list = part.group_list();
                run_len = run_len.min(if list.is_empty() { unlisted } else { sorted_run_len(list, most) });
                has_lists |= sorted_cols(list).is_some();
                Ok(())
            })?;
        }
        Ok((run_len, has_lists))
    }

    /// Whether so many `bytes` are as few as [`Weights`](crate::Weights) promise for it.
    pub fn is_compact_in(&self, bytes: u64) -> bool {
        bytes <= self.bytes() + self.bytes() / 4 + SPARE_BYTES
    }

    /// A `part` where it lies. Scales are copied, and so are values that are not in rows: those `copies` hold them.
    fn source_of(&self, part: Part<'_>, copies: &mut Vec<AlignedBytes>, cpu: &Cpu) -> Result<Source, Error> {
        let mut source = Source { arrays: [0; 4], ..self.source_at(0) };
        let views = match part {
            Part::Views(views) => views,
            Part::Arrays(arrays) => {
                let address =
                    |array: &[u8]| if array.is_empty() { 0 } else { array.as_ptr().expose_provenance() as u64 };
                return Ok(Source { arrays: arrays.map(address), ..source });
            }
        };
        for (i, view) in views.into_iter().flatten().enumerate() {
            let size = u64::from(view.element.size());
            if i == 0 && view.cols.is_contiguous() && view.rows.stride >= 0 {
                (source.arrays[0], source.pitch) = (view.address, view.rows.stride as u64 * size);
                continue;
            }
            let mut copy = AlignedBytes::zeroed(self.lens[i])?;
            copy_view(&view, if i == 0 { self.pitch } else { view.cols.len * size }, 0, &mut copy, cpu)?;
            source.arrays[i] = copy.address();
            copies.push(copy);
        }
        Ok(source)
    }

    /// Calls `visit` on each entry in turn.
    pub fn for_each_entry(
        &self,
        cpu: &Cpu,
        mut visit: impl FnMut(Entry<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let [entries, rows, _] = self.extent();
        let splits = entries / self.parts.max(1);
        self.for_each_part(|number, part| {
            let mut copies = Vec::new();
            let (source, order) = (&self.source_of(part, &mut copies, cpu)?, sorted_cols(part.group_list()));
            (0..splits).try_for_each(|split| {
                let (number, rows) = (number * splits + split, split * rows..(split + 1) * rows);
                visit(Entry { number, source, rows, order: order.as_deref() })
            })
        })
    }
}

impl<'a> Part<'a> {
    /// The bytes of its `g_idx`, if it has one.
    fn group_list(&self) -> &'a [u8] {
        if let Self::Arrays([.., list]) = self { list } else { &[] }
    }
}
