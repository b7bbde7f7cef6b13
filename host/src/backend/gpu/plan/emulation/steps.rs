//! The steps of an emulated product.

use oxgemm_core::emulation::{MODULI, Scheme};
use oxgemm_core::kernel::{EmulationParams, Family, Guard, Params, Planes};
use oxgemm_core::problem::{Axis, Batch, Blocks, Operand, Problem, ScalarArg, Scales, dim};
use oxgemm_core::{ElementType, Types};

use super::super::candidate::Candidate;
use super::super::lists::Lists;
use super::super::step::{FamilyParams, Step};
use super::super::{Planner, no_kernel};
use super::Emulation;
use super::scratch::{Scratch, padded_depth, padded_lines};
use crate::backend::gpu::tiling::Panel;
use crate::error::Error;
use crate::lower::normalise::normalise;

/// What all steps are made from.
struct Builder<'s, 'a> {
    emulation: &'s Emulation,
    planner: &'s Planner,
    problem: &'s Problem<'a>,
    lists: &'s Lists<'a>,
    scratch: Scratch,
    guard: Guard,
}

fn axis(len: u64, stride: u64) -> Axis {
    if len == 1 { Axis::UNIT } else { Axis { len, stride: stride as i64 } }
}

/// So many `entries` of `planes` as row-major matrices of that `shape`. Residues have a matrix for each of their `moduli`.
fn matrices<'a>(planes: Planes, element: ElementType, [moduli, entries]: [u64; 2], shape: [u64; 2]) -> Operand<'a> {
    let along = |len: u64, pitch: u64| axis(len, pitch / u64::from(element.size()));
    let of_entries = along(entries, planes.entry_pitch);
    let batch = match moduli {
        1 if planes.entry_pitch == 0 => Batch::SINGLE,
        1 => Batch::strided(of_entries),
        _ => Batch { axes: [along(moduli, planes.plane_pitch), of_entries, Axis::UNIT], list: None },
    };
    let (rows, cols) = (along(shape[0], planes.line_pitch), axis(shape[1], 1));
    Operand { address: planes.address, element, rows, cols, batch, conjugate: false }
}

impl Emulation {
    /// The steps for a `problem`, with scratch at that address. The last is its `native` one, for if the guard fails.
    pub fn steps<'a>(
        &self,
        planner: &Planner,
        problem: &Problem<'a>,
        native: Step<'a>,
        lists: &Lists<'a>,
        scratch: u64,
    ) -> Result<Vec<Step<'a>>, Error> {
        let scratch = Scratch::new(self.scheme, problem, &self.tiling, scratch);
        let guard = Guard { address: scratch.bounds, budget: self.budget, runs_if: true };
        let builder = Builder { emulation: self, planner, problem, lists, scratch, guard };
        let mut steps = vec![builder.clear()?, builder.measure(0)?, builder.measure(1)?];
        for panel in self.tiling.panels() {
            // Pieces stay good for as long as the panels need the same part of their input.
            let [_, row, col, _] = panel.place;
            let are_stale = [self.tiling.counts()[dim::M] > 1 || col == 0, row == 0];
            for input in (0..2).filter(|&input| are_stale[input]) {
                steps.push(builder.split(&panel, input)?);
            }
            steps.push(builder.multiply(&panel)?);
            steps.extend(builder.scratch.sums.map(|sums| builder.join(&panel, sums)).transpose()?);
        }
        steps.push(native.guarded(Guard { runs_if: false, ..guard }));
        Ok(steps)
    }
}

impl<'a> Builder<'_, 'a> {
    /// The step in which the kernel of that `family` takes `operands`, as a part of the `whole` product.
    fn step(
        &self,
        family: Family,
        operands: &Problem<'a>,
        whole: &Problem<'a>,
        own: EmulationParams,
    ) -> Result<Step<'a>, Error> {
        let variant = self.planner.variants(Types::of(whole.types().a)).find(|variant| variant.family == family);
        let candidate = Candidate::plain(variant.ok_or_else(|| no_kernel(whole))?);
        let step = Step::new(self.planner, operands, candidate, self.lists)?;
        let params = Params { k: whole.depth().unwrap_or(1), guard: self.guard, ..step.params };
        Ok(Step { problem: *whole, family_params: FamilyParams::Emulation(own), params, ..step })
    }

    fn bounds(&self, cols: u64) -> Operand<'a> {
        matrices(Planes { address: self.scratch.bounds, ..Planes::default() }, ElementType::F32, [1; 2], [1, cols])
    }

    /// The units of an `input`'s lines in a `panel`.
    fn units(&self, panel: &Panel, input: usize) -> Planes {
        let all = self.scratch.units[input];
        Planes { address: all.line(panel.start[dim::BATCH], panel.start[dim::M + input]), ..all }
    }

    fn clear(&self) -> Result<Step<'a>, Error> {
        let zeros = normalise(Problem { alpha: ScalarArg::ZERO, ..Problem::copy(self.bounds(4), self.bounds(4)) });
        let with_kernel = zeros.and_then(|zeros| Some((zeros, self.planner.for_geam(&zeros, 1)?)));
        let (zeros, candidate) = with_kernel.ok_or_else(|| no_kernel(self.problem))?;
        Step::new(self.planner, &zeros, candidate, self.lists)
    }

    fn measure(&self, input: usize) -> Result<Step<'a>, Error> {
        let lines = lines_of(self.problem, input);
        let own = EmulationParams { units: [self.scratch.units[input]; 2], is_b: input == 1, ..Default::default() };
        self.step(Family::Measure, &Problem::copy(lines, Operand { cols: Axis::UNIT, ..lines }), self.problem, own)
    }

    fn split(&self, panel: &Panel, input: usize) -> Result<Step<'a>, Error> {
        let (part, planes) = (panel.cut(self.problem), self.scratch.pieces[input]);
        let (lines, own) = (
            lines_of(&part, input),
            EmulationParams { planes, units: [self.units(panel, input); 2], is_b: input == 1 },
        );
        self.step(Family::Split, &Problem::copy(lines, lines), &part, own)
    }

    /// The product of a `panel`'s pieces.
    fn multiply(&self, panel: &Panel) -> Result<Step<'a>, Error> {
        let (part, Scratch { pieces, sums, .. }) = (panel.cut(self.problem), &self.scratch);
        let ([entries, rows, cols], parts, depth) =
            (part.extent(), u64::from(part.types().a.parts()), padded_depth(&part));
        let (element, output, moduli, [width, depth], scales) = match self.emulation.scheme {
            Scheme::Halves => {
                let of = |input: usize, len: u64, block: u64| Scales {
                    operand: matrices(self.units(panel, input), ElementType::F32, [1, entries], [len, 1]),
                    blocks: [Blocks::of(block), Blocks::WHOLE],
                };
                let scales = [of(0, rows, 1).simplified(), of(1, cols, parts).transposed().simplified()];
                (ElementType::HalfByte, ElementType::F32, 1, [cols * parts, Scheme::Halves.bytes() * depth], scales)
            }
            Scheme::Residues => {
                // The kernel loads scales, and then ignores them.
                let scales = [Scales { operand: self.bounds(1), blocks: [Blocks::WHOLE; 2] }; 2];
                (ElementType::I8, ElementType::I8, MODULI.len() as u64, [padded_lines(&part, 1, cols), depth], scales)
            }
        };
        let a = matrices(pieces[0], element, [moduli, entries], [rows, depth]);
        let b = matrices(pieces[1], element, [moduli, entries], [width, depth]).transposed();
        let output = sums.map(|sums| Problem::gemm(a, b, matrices(sums, output, [moduli, entries], [rows, width])));
        let product = Problem { a: Some(a), b: Some(b), scales: scales.map(Some), ..output.unwrap_or(part) };
        let step = Step::new(self.planner, &product, self.emulation.candidate, self.lists)?;
        Ok(Step { writes_c: sums.is_none(), ..step.guarded(self.guard) })
    }

    fn join(&self, panel: &Panel, sums: Planes) -> Result<Step<'a>, Error> {
        let part = panel.cut(self.problem);
        let [_, epilogue] = part.split_epilogue(part.c);
        let own = EmulationParams { planes: sums, units: [0, 1].map(|input| self.units(panel, input)), is_b: false };
        let mut step = self.step(Family::Join, &epilogue, &part, own)?;
        // A sum's kernel applies alpha as it loads, but this one leaves that to the epilogue.
        step.params.epilogue.scalars = part.epilogue_scalars().map(Into::into);
        Ok(Step { writes_c: true, ..step })
    }
}

/// An `input` of a `product`, with a row for each line.
fn lines_of<'a>(product: &Problem<'a>, input: usize) -> Operand<'a> {
    let [a, b] = product.factors().expect("only products are emulated");
    if input == 0 { *a } else { b.transposed() }
}
