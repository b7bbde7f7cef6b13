//! Packs a checkpoint's weights into the CPU's panels.

use oxgemm_core::weights::Interleaved;
use oxgemm_cpu::{PanelLayout, Survey};

use super::Checkpoint;
use super::destination::{AlignedBytes, Destination};
use crate::backend::cpu::Cpu;
use crate::error::Error;

/// The panels of each entry in turn, and then any lists of each entry's columns.
///
/// `None` if padding would take too much memory, or no kernel takes such weights: their scales change every few columns, or
/// are not finite.
pub fn pack(checkpoint: &Checkpoint<'_>, cpu: &Cpu) -> Result<Option<(AlignedBytes, Interleaved)>, Error> {
    let ([entries, rows, cols], (run_len, has_lists)) =
        (checkpoint.extent(), checkpoint.runs(PanelLayout::MAX_RUN_LEN)?);
    let Some(layout) = PanelLayout::of(checkpoint.geometry.format, [rows, cols], run_len) else { return Ok(None) };
    let entry_bytes = layout.entry_bytes();
    let (panel_bytes, list_bytes) = (entries.saturating_mul(entry_bytes), if has_lists { 4 * cols } else { 0 });
    let bytes = panel_bytes.saturating_add(entries * list_bytes);
    if !checkpoint.is_compact_in(bytes) {
        return Ok(None);
    }
    let (mut memory, mut survey) = (AlignedBytes::zeroed(bytes)?, Survey::EMPTY);
    checkpoint.for_each_entry(cpu, |entry| {
        let panels = &mut memory.bytes_mut()[(entry.number * entry_bytes) as usize..][..entry_bytes as usize];
        // SAFETY: the entry has those rows, and any list in its arrays was checked.
        survey = survey.and(unsafe {
            oxgemm_cpu::interleave(cpu.threads(), entry.source, entry.rows.clone(), entry.order, &layout, panels)
        });
        if has_lists { memory.copy(panel_bytes + entry.number * list_bytes, &entry.list()) } else { Ok(()) }
    })?;
    let (address, least_exponent) = (memory.address(), survey.least_exponent);
    let order = if has_lists { address + panel_bytes } else { 0 };
    Ok(survey.is_finite.then_some((memory, Interleaved { address, order, least_exponent, ..layout.weights })))
}

#[cfg(test)]
mod tests {
    use oxgemm_core::weights::{Format, HostInstructions, StoredWeights};
    use oxgemm_cpu::InstructionSet;

    use super::*;
    use crate::backend::cpu::force_instruction_set;
    use crate::view::sample::SampleWeights;
    use crate::{Layout, MatMut, MatRef, f16};

    const SHAPE: [usize; 2] = [56, 512];

    /// Compares every weight with its source's, on every instruction set. Returns whether they were interleaved.
    fn check(sample: &SampleWeights) -> bool {
        let ([n, k], source) = (SHAPE, sample.as_ref().unwrap());
        let (_memory, stored) = Checkpoint::new(source).unwrap().copied(&Cpu::new()).unwrap();
        let (weights, rows) = (Cpu::new().pack(source).unwrap(), Vec::from_iter(0..n as u32));
        for cpu in InstructionSet::ALL.into_iter().filter_map(|set| force_instruction_set(Cpu::new(), set)) {
            let mut values = vec![0.0f32; n * k];
            let out = MatMut::new(&mut values, Layout::row_major(n, k)).unwrap();
            weights.decode_rows(MatRef::new(&rows, Layout::row_major(1, n)).unwrap(), out).run(&cpu).unwrap();
            for (place, value) in values.into_iter().enumerate() {
                let (row, col) = (stored.row(stored.format, (place / k) as u64), (place % k) as u64);
                // SAFETY: it exists, in `_memory`.
                let exact = unsafe {
                    row.weight::<HostInstructions>(col, &row.scaling::<HostInstructions>(col, stored.block_of(col)))
                };
                assert!(
                    value == exact || (value.is_nan() && exact.is_nan()),
                    "{source:?} at {place}: {value}, not {exact}"
                );
            }
        }
        matches!(weights.stored, StoredWeights::Interleaved(_))
    }

    #[test]
    fn panels_decode_to_their_sources_weights() {
        for format in Format::ALL {
            let mut sample = SampleWeights::new(format, SHAPE, [8, 128], false, 1).unwrap();
            assert!(check(&sample), "{format}");
            // Every finite code and exponent, and subnormal scales.
            let it = &mut sample.arrays;
            it.exponents.iter_mut().zip(0..).for_each(|(byte, i)| *byte = (i % 255) as u8);
            it.halves.iter_mut().zip(0u32..).for_each(|(half, i)| *half = f16::from_bits((i * i % 0x7c00) as u16));
            it.e4m3
                .iter_mut()
                .zip(0..)
                .for_each(|(it, i)| *it = crate::f8e4m3::from_bits((i % 0x7f + i % 2 * 128) as u8));
            it.e5m2
                .iter_mut()
                .zip(0..)
                .for_each(|(it, i)| *it = crate::f8e5m2::from_bits((i % 0x7c + i % 3 / 2 * 128) as u8));
            it.g_idx = (format == Format::Gptq).then(|| Vec::from_iter((0..SHAPE[1] as i32).map(|col| col * 7 % 4)));
            assert!(check(&sample), "{format}");
        }
    }

    #[test]
    fn weights_that_are_not_finite_stay_as_they_are() {
        for format in [Format::Awq, Format::Mxfp4, Format::E4M3, Format::Q4K] {
            let mut sample = SampleWeights::new(format, SHAPE, [8, 128], false, 1).unwrap();
            let it = &mut sample.arrays;
            it.halves.iter_mut().take(1).for_each(|half| *half = f16::INFINITY);
            it.exponents.iter_mut().chain(it.bytes.iter_mut().take(4)).take(4).for_each(|byte| *byte = 255);
            it.e4m3.iter_mut().take(1).for_each(|code| *code = crate::f8e4m3::from_bits(255));
            assert!(!check(&sample), "{format}");
        }
    }
}
