//! Remembers a thread's latest calls of one launch. A model repeats a few products on other memory, and moving a step
//! there takes less of the host's time than making it.

use std::cell::RefCell;
use std::sync::Arc;

use oxgemm_core::kernel::Matrix;
use oxgemm_core::problem::{Operand, Problem, Routing, ScalarArg};
use oxgemm_core::weights::{StoredWeights, Tiles};

use super::Planner;
use super::memo::detached;
use super::step::{FamilyParams, Step};
use super::steps::KernelPlan;
use super::tuned::Table;
use crate::backend::gpu::scratch_layout::ALIGNMENT;

const CAPACITY: usize = 32;

/// A product, as where it lies and all else that its step depends on.
pub struct Repeatable {
    /// It has no more of each address than its alignment.
    problem: Problem<'static>,
    tiles: Option<Tiles>,
    planner: Planner,
    tuned: Arc<Table>,
    /// The rest of the addresses of A, of B or its tiles, of C and of the bias.
    bases: [u64; 4],
}

struct Entry {
    call: Repeatable,
    step: Step<'static>,
    is_swapped: bool,
}

thread_local! {
    /// The oldest comes first.
    static RECENT: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) };
}

impl Repeatable {
    /// `None` unless it is a product with no other addresses than those.
    pub fn new(planner: &Planner, tuned: &Arc<Table>, problem: &Problem<'_>) -> Option<Self> {
        let &Problem { operation, alpha, beta, post_ops, triangle, .. } = problem;
        let are_fixed = matches!([alpha, beta], [ScalarArg::Fixed(_), ScalarArg::Fixed(_)]) && post_ops.rng.is_none();
        let has_more = problem.addend.is_some() || problem.scales.iter().any(Option::is_some);
        let [a, b] = problem.factors().filter(|_| are_fixed && !has_more && problem.routing == Routing::NONE)?;
        let tiles = match problem.weights {
            Some(StoredWeights::Tiles(tiles)) if tiles.order == 0 => Some(*tiles),
            Some(_) => return None,
            None => None,
        };
        // A step has C in the place of a bias that it lacks.
        let (c, bias) = (&problem.c, problem.bias.as_ref().unwrap_or(&problem.c));
        if [a, b, c, bias].iter().any(|operand| operand.batch.list.is_some()) {
            return None;
        }
        let addresses = [a.address, tiles.map_or(b.address, |tiles| tiles.address), c.address, bias.address];
        let bases = addresses.map(|address| address - address % ALIGNMENT);

        // The address of weights only counts their elements, so it stays whole.
        let b = if tiles.is_some() { Operand { address: b.address, ..detached(b) } } else { detached(b) };
        let tiles = tiles.map(|tiles| Tiles { address: tiles.address % ALIGNMENT, ..tiles });
        let (a, c, bias) = (detached(a), detached(c), problem.bias.as_ref().map(detached));
        let problem = Problem { operation, alpha, beta, post_ops, triangle, bias, ..Problem::gemm(a, b, c) };
        Some(Self { problem, tiles, planner: *planner, tuned: tuned.clone(), bases })
    }

    fn is_like(&self, other: &Self) -> bool {
        // The first tells most calls apart.
        self.problem.c == other.problem.c
            && self.problem == other.problem
            && (self.tiles, self.planner) == (other.tiles, other.planner)
            && Arc::ptr_eq(&self.tuned, &other.tuned)
    }

    /// What `launch` makes of its step, if this thread has lately made a call like it. The step's `problem` has no true addresses.
    pub fn repeat<R>(&self, launch: impl FnOnce(&Step<'_>) -> R) -> Option<R> {
        let repeated = RECENT.try_with(|recent| {
            let mut recent = recent.try_borrow_mut().ok()?;
            let entry = recent.iter_mut().rev().find(|entry| entry.call.is_like(self))?;
            entry.move_to(self);
            Some(launch(&entry.step))
        });
        repeated.ok().flatten()
    }

    /// Keeps the `steps` of its `plan`, if those are one launch with no scratch.
    pub fn remember(self, plan: &KernelPlan<'_>, mut steps: Vec<Step<'_>>) {
        let Some(only) = steps.pop().filter(|_| steps.is_empty() && plan.scratch_bytes() == 0) else { return };
        let Step { variant, key, grid, family_params, params, scales, weights, writes_c, .. } = only;
        let step = Step { problem: self.problem, variant, key, grid, family_params, params, scales, weights, writes_c };
        // A call from another thread-local's destructor may find the memory gone.
        let _ = RECENT.try_with(|recent| {
            let Ok(mut recent) = recent.try_borrow_mut() else { return };
            if recent.len() == CAPACITY {
                recent.drain(..CAPACITY / 2);
            }
            recent.push(Entry { call: self, step, is_swapped: plan.candidate.is_swapped });
        });
    }
}

impl Entry {
    /// Makes the step that of a like `call`.
    fn move_to(&mut self, call: &Repeatable) {
        let [a, b, c, bias]: [u64; 4] = std::array::from_fn(|i| call.bases[i].wrapping_sub(self.call.bases[i]));
        self.call.bases = call.bases;
        let Step { params, family_params, weights, .. } = &mut self.step;
        let shift = |address: &mut u64, by: u64| *address = address.wrapping_add(by);
        let shift_matrix = |matrix: &mut Matrix, by: u64, is_weights: bool| {
            shift(&mut matrix.address, if is_weights { 0 } else { by });
            if matrix.mapped != 0 {
                shift(&mut matrix.mapped, by);
            }
        };
        let (mut inputs, epilogue) = ([(a, false), (b, weights.is_some())], &mut params.epilogue);
        inputs.rotate_left(self.is_swapped.into());
        let [first, second] = inputs;
        shift_matrix(&mut params.a, first.0, first.1);
        shift_matrix(&mut params.b, second.0, second.1);
        for (matrix, by) in [(&mut epilogue.c, c), (&mut epilogue.addend, c), (&mut epilogue.bias, bias)] {
            shift_matrix(matrix, by, false);
        }
        weights.iter_mut().for_each(|weights| shift(&mut weights.tiles.address, b));
        if let FamilyParams::Sm90(_, maps) = family_params {
            let moved = maps.iter_mut().zip([first.0, second.0, c, first.0, second.0]);
            moved.for_each(|(map, by)| map.iter_mut().for_each(|(tensor, _)| shift(&mut tensor.address, by)));
        }
        // Equal scalars may differ in the signs of their zeros.
        epilogue.scalars = call.problem.epilogue_scalars().map(Into::into);
        params.input_scalars = call.problem.input_scalars().map(Into::into);
    }
}
