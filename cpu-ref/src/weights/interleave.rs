//! Packs a checkpoint's weights into the CPU's [panels](PanelLayout).

use std::array::from_fn;
use std::ops::Range;
use std::sync::Mutex;

use oxgemm_core::weights::{Format, HostInstructions, Scaling, Source, SourceRow};
use oxgemm_core::{f16, with_format};

use super::Order;
use super::layout::{BLOCK_LEN, PanelLayout};
use crate::kernels::interleaved::{Codes, PANEL_COLS, ScaleRecord, TILE_LEN};
use crate::runtime::threads::Threads;

/// The panels of a task. AWQ and GPTQ keep neighbouring rows together, so this many fill their cache lines.
const TASK_PANELS: usize = 2;

/// What packing found.
#[derive(Clone, Copy)]
pub struct Survey {
    /// Whether every scale, and every FP8 code, is finite. The kernels take no others.
    pub is_finite: bool,
    /// As for [`Interleaved`](oxgemm_core::weights::Interleaved).
    pub least_exponent: u8,
}

impl Survey {
    /// That of no weights.
    pub const EMPTY: Self = Self { is_finite: true, least_exponent: u8::MAX };

    /// That of both.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self {
            is_finite: self.is_finite && other.is_finite,
            least_exponent: self.least_exponent.min(other.least_exponent),
        }
    }
}

/// Encodes the rows of a source whose format has the number `FORMAT`.
struct Encoder<'a, const FORMAT: usize> {
    layout: &'a PanelLayout,
    source: &'a Source,
    order: Order<'a>,
    /// The rows of the panel that is being written.
    width: usize,
    survey: Survey,
}

impl<const FORMAT: usize> Encoder<'_, FORMAT> {
    const SOURCE: Format = Format::ALL[FORMAT];
    const CODES: Codes = Codes::of(Self::SOURCE).0;

    /// The codes of a `row`'s block from place `first` on. Those past its end are zero.
    ///
    /// # Safety
    /// The row must be readable.
    #[inline(always)]
    unsafe fn read_codes(&self, row: &SourceRow, first: u64) -> [u32; BLOCK_LEN] {
        let mut codes = [0; BLOCK_LEN];
        if self.order.0.is_none() && first + BLOCK_LEN as u64 <= self.source.cols {
            for (run, start) in codes.as_chunks_mut::<16>().0.iter_mut().zip((first..).step_by(16)) {
                (0..16).for_each(|i| run[i] = row.code_in_run::<HostInstructions>(start & !15, i as u64));
            }
        } else if Self::SOURCE.gguf_block().is_none() {
            for (code, place) in codes.iter_mut().zip(first..self.source.cols) {
                *code = row.code::<HostInstructions>(self.order.col_at(place));
            }
        }
        codes
    }

    /// Writes a `block`'s `codes` for that `lane`.
    #[inline(always)]
    fn write_codes(&mut self, codes: &[u32; BLOCK_LEN], lane: usize, block: &mut [u8]) {
        let pitch = self.width * Self::CODES.lane_bytes();
        let mut write = |line: usize, word: u32| {
            let size = Self::CODES.lane_bytes();
            block[line * pitch + size * lane..][..size].copy_from_slice(&word.to_le_bytes()[..size]);
        };
        let words: [u32; BLOCK_LEN / 4] = from_fn(|word| (0..4).fold(0, |all, i| all | codes[4 * word + i] << (8 * i)));
        match Self::CODES {
            Codes::F32 | Codes::F16 => codes.iter().enumerate().for_each(|(line, &code)| write(line, code)),
            Codes::Bf16 => {
                (0..BLOCK_LEN / 2).for_each(|line| write(line, codes[2 * line] | codes[2 * line + 1] << 16));
                let exponents = codes.iter().filter(|&code| code & 0x7fff != 0).map(|code| (code >> 7) as u8);
                self.survey.least_exponent = exponents.fold(self.survey.least_exponent, u8::min);
            }
            Codes::Bytes | Codes::E4m3 | Codes::E5m2 => {
                words.iter().enumerate().for_each(|(line, &word)| write(line, word));
                let first_not_finite = if Self::CODES == Codes::E5m2 { 0x7c } else { 0x7f };
                self.survey.is_finite &=
                    Self::CODES == Codes::Bytes || codes.iter().all(|code| code & 0x7f < first_not_finite);
            }
            Codes::Nibbles | Codes::E2m1 | Codes::FiveBits | Codes::SixBits => {
                let (high_bits, lines) = (Self::CODES.bits() - 4, Self::CODES.step_lines());
                for (step, words) in words.chunks(Self::CODES.step_words()).enumerate() {
                    for (line, [low, high]) in words.as_chunks().0.iter().enumerate() {
                        write(step * lines + line, low & 0x0f0f_0f0f | (high & 0x0f0f_0f0f) << 4);
                    }
                    if high_bits > 0 {
                        let high =
                            words.iter().enumerate().map(|(i, word)| (word >> 4 & 0x0303_0303) << (i * high_bits));
                        write((step + 1) * lines - 1, high.fold(0, |all, bits| all | bits));
                    }
                }
            }
        }
    }

    /// Writes the `scaling` of a `lane`, for that `run` of a `record`.
    #[inline(always)]
    fn write_scaling(&mut self, scaling: &Scaling, run: usize, lane: usize, record: &mut [u8]) {
        let fields = const { ScaleRecord::of(Self::SOURCE) };
        let mut write = |at: usize, bytes: &[u8]| {
            record[at * self.width + lane * bytes.len()..][..bytes.len()].copy_from_slice(bytes)
        };
        self.survey.is_finite &= scaling.scale.is_finite() && scaling.offset.is_finite();
        match fields.scale_size {
            _ if run > 0 => {}
            1 => write(0, &[(scaling.scale.to_bits() >> 23) as u8]),
            2 => write(0, &f16::from_f32_const(scaling.scale).to_le_bytes()),
            _ => write(0, &scaling.scale.to_le_bytes()),
        }
        if fields.stores_offset && run == 0 {
            write(fields.scale_size, &f16::from_f32_const(scaling.offset).to_le_bytes());
        }
        let factors =
            [scaling.sub_scale as u8, (if fields.stores_offset { scaling.sub_offset } else { scaling.zero }) as u8];
        (0..2).filter(|&i| fields.has_factors[i]).for_each(|i| write(fields.factor_at(run, i == 1), &[factors[i]]));
    }

    /// Fills a `panel` with up to 64 of the `rows`.
    ///
    /// # Safety
    /// Those must be readable.
    #[inline(never)]
    unsafe fn write_panel(&mut self, rows: Range<u64>, panel: &mut [u8]) {
        let (layout, fields) = (self.layout, const { ScaleRecord::of(Self::SOURCE) });
        let (count, run_len) = (PANEL_COLS.min((rows.end - rows.start) as usize), layout.weights.run_len);
        let rows: [SourceRow; PANEL_COLS] =
            from_fn(|lane| self.source.row(Self::SOURCE, rows.start + lane.min(count - 1) as u64));
        self.width = count.next_multiple_of(TILE_LEN);
        let (blocks, records) = panel.split_at_mut(self.width * layout.code_bytes(layout.depth));
        let rows = || rows[..count].iter().map(|row| SourceRow { format: Self::SOURCE, ..*row }).enumerate();
        for (block, first) in blocks.chunks_mut(self.width * layout.code_bytes(BLOCK_LEN)).zip((0..).step_by(BLOCK_LEN))
        {
            rows().for_each(|(lane, row)| self.write_codes(&self.read_codes(&row, first), lane, block));
        }
        for run in (0..self.source.cols.div_ceil(run_len) as usize).filter(|_| fields.scale_size > 0) {
            let (col, record) = (
                self.order.col_at(run as u64 * run_len),
                &mut records[run / fields.runs * fields.bytes() * self.width..],
            );
            for (lane, row) in rows() {
                let scaling = row.scaling::<HostInstructions>(col, self.source.block_of(col));
                self.write_scaling(&scaling, run % fields.runs, lane, record);
            }
        }
    }
}

/// Fills zeroed `panels` of that `layout` with some `rows` of a `source`, whose columns are taken in any `order`.
///
/// # Safety
/// Those rows must exist, and be readable.
pub unsafe fn interleave(
    threads: Threads<'_>,
    source: &Source,
    rows: Range<u64>,
    order: Option<&[u32]>,
    layout: &PanelLayout,
    panels: &mut [u8],
) -> Survey {
    let workers = threads.count_for(((rows.end - rows.start) * source.cols) as f64);
    let panel_bytes = PANEL_COLS * layout.row_bytes;
    let pieces = panels[..layout.weights.entry_rows as usize * layout.row_bytes].chunks_mut(TASK_PANELS * panel_bytes);
    let (tasks, survey) = (pieces.len() as u64, Mutex::new(Survey::EMPTY));
    let pieces = Mutex::new(pieces.zip(rows.clone().step_by(TASK_PANELS * PANEL_COLS)));
    threads.parallel_for(workers, tasks, &|tasks| {
        for (piece, first) in tasks.filter_map(|_| pieces.lock().ok()?.next()) {
            let found = with_format!(source.format, FORMAT => {
                let mut encoder = Encoder::<{ FORMAT as usize }> { layout, source, order: Order(order), width: 0, survey: Survey::EMPTY };
                for (panel, first) in piece.chunks_mut(panel_bytes).zip((first..).step_by(PANEL_COLS)) {
                    encoder.write_panel(first..rows.end, panel);
                }
                encoder.survey
            });
            let mut survey = survey.lock().expect("no task panics");
            *survey = survey.and(found);
        }
    });
    survey.into_inner().expect("no task panics")
}
