//! The main loop: a warpgroup's products, step by step.

use core::mem::zeroed;

use oxgemm_core::ElementType;
use oxgemm_core::kernel::{MMA_ROWS, ScaleStages, Sm90, WgmmaLayout};

use super::pipeline::PipelineState;
use super::scales::{HeldScales, ScaleStage};
use super::tf32::{FragmentReader, SLICES};
use super::weights::WeightReader;
use super::{Block, is_k_major};
use crate::arch::arithmetic::{DeviceElement, InnerLoop};
use crate::arch::outlined::input_config;
use crate::arch::quantized::from_integer;
use crate::arch::thread::{lane, opaque};
use crate::arch::wgmma::{self, Accumulator};
use crate::epilogue::cluster_reduce::k_rank;

/// Whether a launch's tiles of `cols` have the kernel's own width.
fn is_whole<const N: u32>(cols: u32) -> bool {
    !input_config().is_swapped() || cols + Sm90::COL_STEP > N
}

/// A multiplying warp's state from one step to the next.
pub struct MainLoop<'a> {
    stage: PipelineState<'a>,
    /// The one before, which is in use until `stage`'s products have started.
    pub previous: PipelineState<'a>,
    /// The steps of this tile that have started, and those in all.
    pub step: u32,
    pub steps: u32,
    /// The addresses of this warpgroup's rows of A, and of B, in the first stage.
    first: [u32; 2],
    weights: WeightReader,
    reader: FragmentReader,
    scales: ScaleStage,
    /// This thread's first row of the tile, and its scales for the current step. Those are read a step ahead.
    row: u32,
    held: HeldScales,
    /// The block whose producers this lane signals when a stage is free, if it `signals` any.
    producer: u32,
    signals: bool,
}

impl<'a> MainLoop<'a> {
    /// That of a `warp`, before its first tile.
    ///
    /// # Safety
    /// The whole warp must call this together.
    pub unsafe fn new(block: &Block<'a>, warp: u32, scales: ScaleStages) -> Self {
        let (stage, k_steps) = (PipelineState::at(&block.params.smem, 0), block.work_tile(block.first_tile()).k_steps);
        Self {
            stage,
            previous: stage,
            step: 0,
            steps: (k_steps.end - k_steps.start) as u32,
            first: [stage.a() + warp / 4 * Sm90::GROUP_ROWS * Sm90::LINE_BYTES, stage.b()],
            weights: if block.has_weights() { WeightReader::new(block, stage, warp) } else { WeightReader::default() },
            reader: FragmentReader::new(warp),
            scales: ScaleStage::first(block, scales),
            row: opaque(warp * MMA_ROWS + lane() / 4),
            held: HeldScales::ONES,
            producer: k_rank() + (lane() & (block.partners() - 1)),
            signals: lane() < block.partners(),
        }
    }

    /// # Safety
    /// If `done`, the warp must have finished with the previous stage.
    unsafe fn release(&self, done: bool) {
        self.previous.empty().arrive_in(self.producer, done && self.signals);
    }

    /// Releases a tile's last stage, as [`PipelineState::read_tile_info`] asks.
    ///
    /// # Safety
    /// The warp must have finished with the previous stage.
    pub unsafe fn release_last(&self, block: &Block<'_>) {
        self.previous.empty().arrive(lane() == 0);
        self.release(lane() != block.pair_rank());
    }

    /// Starts the products of the steps up to `end`, of which there must be one, for a tile of `cols`.
    ///
    /// The width is part of the instruction. Branching on it here, and not in the variant table, spares a server from
    /// compiling a kernel for every 8 tokens.
    ///
    /// # Safety
    /// The whole warpgroup must call this together.
    #[inline(always)]
    pub unsafe fn multiply<T: DeviceElement, const N: u32>(&mut self, acc: &mut Accumulator<N>, cols: u32, end: u32) {
        const { assert!(matches!(Sm90::trims(T::ELEMENT_TYPE), [0, 16] | [0, 8, 16, 24])) };
        let is_quantized = T::ELEMENT_TYPE.is_quantized();
        if T::ELEMENT_TYPE == ElementType::F32 && !input_config().is_k_major(0) {
            self.multiply_registers(acc, end);
        } else if is_whole::<N>(cols) {
            self.multiply_trimmed::<T, N, 0>(acc, end);
        } else if !is_quantized && cols + 16 > N {
            self.multiply_trimmed::<T, N, 8>(acc, end);
        } else if is_quantized || cols + 24 > N {
            self.multiply_trimmed::<T, N, 16>(acc, end);
        } else {
            self.multiply_trimmed::<T, N, 24>(acc, end);
        }
    }

    /// # Safety
    /// As for [`MainLoop::multiply`].
    unsafe fn multiply_trimmed<T: DeviceElement, const N: u32, const TRIM: u32>(
        &mut self,
        acc: &mut Accumulator<N>,
        end: u32,
    ) {
        let layouts =
            [(0, Sm90::GROUP_ROWS), (1, N)].map(|(i, len)| WgmmaLayout::new(len, is_k_major(T::ELEMENT_TYPE, i)));
        self.each_step(end, |this, started| {
            wgmma::begin();
            for slice in 0..SLICES as u32 {
                let [a, b] = [0, 1].map(|i| layouts[i].descriptor(this.first[i], this.stage.offset(), slice));
                acc.multiply::<T, TRIM>(a, b, started || slice > 0);
            }
            wgmma::commit();
            wgmma::wait::<1>();
            this.release(started);
        });
    }

    /// The same with A in registers, at the full width: `ptxas` would give each width its own.
    ///
    /// # Safety
    /// As for [`MainLoop::multiply`].
    unsafe fn multiply_registers<const N: u32>(&mut self, acc: &mut Accumulator<N>, end: u32) {
        self.each_step(end, |this, started| {
            // Another warpgroup has the tensor cores meanwhile.
            wgmma::wait::<0>();
            let a = this.reader.read(this.stage.a());
            wgmma::begin();
            for slice in 0..SLICES {
                let b = WgmmaLayout::new(N, true).descriptor(this.first[1], this.stage.offset(), slice as u32);
                acc.multiply_registers::<f32, 0>(a[slice], b, started || slice > 0);
            }
            wgmma::commit();
            this.release(started);
        });
    }

    /// The same for an A of weights, at the width that the module was loaded for.
    ///
    /// # Safety
    /// As for [`MainLoop::multiply`].
    #[inline(always)]
    pub unsafe fn multiply_weights<T: DeviceElement, const N: u32>(&mut self, acc: &mut Accumulator<N>, end: u32) {
        const { assert!(matches!(Sm90::weight_trims(N), [0, 16] | [0, 16, 24])) };
        self.each_step(end, |this, started| {
            let (offset, release) = (this.stage.offset(), || this.release(started));
            match input_config().trim() {
                0 => this.weights.multiply::<T, N, 0>(acc, offset, started, release),
                24 if N == 32 => this.weights.multiply::<T, N, 24>(acc, offset, started, release),
                _ => this.weights.multiply::<T, N, 16>(acc, offset, started, release),
            }
        });
    }

    /// Multiplies all steps into partial sums, a `PART` of the columns at a time, and adds those to `acc` in `f32`.
    /// Another warpgroup then has the tensor cores.
    ///
    /// # Safety
    /// As for [`MainLoop::multiply`].
    pub unsafe fn multiply_parts<T: DeviceElement, const N: u32, const PART: u32>(
        &mut self,
        acc: &mut Accumulator<N>,
        cols: u32,
        mut between_steps: impl FnMut(),
    ) {
        // Given sums of its own for each part, `ptxas` would overlap them and spill. Given the same for both widths, it
        // would serialise the products.
        let [mut sums, mut trimmed_sums] = zeroed::<[Accumulator<PART>; 2]>();
        if input_config().scales_each_step() {
            self.held = self.scales.read(self.row);
        }
        // With the test at its end, `ptxas` would move many of the accumulators in every step.
        while opaque(self.step) < self.steps {
            self.stage.wait_until_full();
            for part in 0..N / PART {
                if part + 1 == N / PART && !is_whole::<N>(cols) {
                    self.multiply_part::<T, N, PART, 16>(acc, &mut trimmed_sums, part);
                } else {
                    self.multiply_part::<T, N, PART, 0>(acc, &mut sums, part);
                }
            }
            if input_config().scales_each_step() && input_config().has_column_scales() {
                self.scales.release();
            }
            between_steps();
        }
    }

    /// Adds the products of a `part` in the current stage to `acc`. After the last, it moves on to the next stage.
    ///
    /// # Safety
    /// The whole warpgroup must call this together, with the stage full.
    unsafe fn multiply_part<T: DeviceElement, const N: u32, const PART: u32, const TRIM: u32>(
        &mut self,
        acc: &mut Accumulator<N>,
        sums: &mut Accumulator<PART>,
        part: u32,
    ) {
        let (layout, offsets) = (WgmmaLayout::new(PART, true), [0, part * PART * Sm90::LINE_BYTES]);
        let scales_each_step = input_config().scales_each_step();
        wgmma::begin();
        for slice in 0..SLICES as u32 {
            let [a, b] = [0, 1].map(|i| layout.descriptor(self.first[i], self.stage.offset() + offsets[i], slice));
            sums.multiply::<T, TRIM>(a, b, slice > 0);
        }
        wgmma::commit();
        let rows = self.held.row_factors(part);
        if scales_each_step && part + 1 == N / PART {
            let next = self.scales.next();
            if !input_config().has_column_scales() {
                self.scales.release();
            }
            if self.step + 1 < self.steps {
                self.held = next.read(self.row);
            }
        }
        sums.finish();
        if part + 1 == N / PART {
            self.advance();
            self.release(self.step < self.steps);
        }
        let (first, cols) = ((part * PART / 2) as usize, PART - TRIM);
        let mut add = |i: usize, sum, factor| acc.0[first + i] = acc.0[first + i].add_product(sum, factor, false);
        if input_config().are_integers() {
            self.scales.for_each([part * PART, cols], rows, |i, factor| add(i, from_integer(sums.0[i]), factor));
        } else if scales_each_step {
            self.scales.for_each([part * PART, cols], rows, |i, factor| add(i, sums.0[i], factor));
        } else {
            (0..cols as usize / 2).for_each(|i| add(i, sums.0[i], 1.0));
        }
    }

    /// Scales a tile's finished accumulators of 8-bit inputs, unless each step has been.
    ///
    /// # Safety
    /// Each consumer must call this once for each tile.
    pub unsafe fn scale<const N: u32, const PART: u32>(&mut self, acc: &mut Accumulator<N>) {
        if input_config().scales_each_step() {
            return;
        }
        if input_config().are_integers() {
            (0..N as usize / 2).for_each(|i| acc.0[i] = from_integer(acc.0[i]));
        }
        let held = self.scales.read(self.row);
        for part in 0..N / PART {
            let (rows, first) = (held.row_factors(part), (part * PART / 2) as usize);
            self.scales.for_each([part * PART, PART], rows, |i, factor| acc.0[first + i] *= factor);
        }
        self.scales.release();
    }

    /// Takes the place of [`MainLoop::scale`] where the sums stay as they are.
    ///
    /// # Safety
    /// As for that, with no scales for each step.
    pub unsafe fn skip_scales(&mut self) {
        self.scales.read(self.row);
        self.scales.release();
    }

    fn advance(&mut self) {
        (self.previous, self.stage, self.step) = (self.stage, self.stage.next(), self.step + 1);
    }

    /// Calls `start` on each full stage up to step `end`, with whether there was one before.
    ///
    /// # Safety
    /// If so, `start` must release that one.
    #[inline(always)]
    unsafe fn each_step(&mut self, end: u32, mut start: impl FnMut(&Self, bool)) {
        loop {
            let started = opaque(self.step) > 0;
            self.stage.wait_until_full();
            start(self, started);
            self.advance();
            if self.step == end {
                break;
            }
        }
    }
}
