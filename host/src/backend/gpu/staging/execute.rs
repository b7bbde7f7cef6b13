//! Runs the panels of a [`Staging`]. The host stays a few ahead of the GPU, so transfers overlap with products.

use oxgemm_core::problem::Problem;

use super::Staging;
use super::transfer::Transfer;
use crate::backend::gpu::driver::event::Event;
use crate::backend::gpu::driver::stream::Queue;
use crate::error::Error;

/// What a slot holds: the number of its slice, and of the last panel that used it.
#[derive(Clone, Copy)]
struct Held {
    slice: u64,
    panel: u64,
}

struct Execution<'s, 'a> {
    staging: &'s Staging<'a>,
    transfer: Transfer<'s>,
    scratch: u64,
    /// By operand and slot.
    held: Vec<Vec<Option<Held>>>,
    /// The end of each panel in flight.
    ends: Vec<Event>,
    /// The panels whose work has ended, and whose slice of C is back.
    retired: u64,
}

/// Runs `staging` in the `scratch` at that address. `compute` queues a problem in the GPU's memory.
///
/// # Safety
/// The problem's operands must be valid in host memory, the scratch large enough, and the stream not capturing.
pub unsafe fn run<'a>(
    staging: &Staging<'a>,
    queue: &Queue<'_>,
    scratch: u64,
    compute: impl Fn(&Problem<'a>) -> Result<(), Error>,
) -> Result<(), Error> {
    let panels = staging.tiling.count();
    let ends = (0..staging.in_flight()).map(|_| Event::new(&queue.current)).collect::<Result<_, _>>()?;
    let held = staging.operands.iter().map(|operand| vec![None; operand.slots as usize]).collect();
    let transfer = Transfer::new(queue, staging.problem.products())?;
    let mut execution = Execution { staging, transfer, scratch, held, ends, retired: 0 };
    // SAFETY: the caller's.
    let outcome = (0..panels).try_for_each(|number| unsafe {
        execution.load(number)?;
        staging.problems(staging.tiling.panel(number), scratch).try_for_each(|problem| compute(&problem))?;
        execution.ends[(number % staging.in_flight()) as usize].record(queue.stream.raw())
    });
    // SAFETY: as above.
    let outcome = outcome.and_then(|()| unsafe { execution.retire(panels) });
    outcome.map_err(|why| why.with_wrote_c(execution.transfer.wrote_c))
}

impl Execution<'_, '_> {
    /// Brings the slices of panel `number` that are not on the GPU yet.
    ///
    /// # Safety
    /// As for [`run`]. The earlier panels must be queued.
    unsafe fn load(&mut self, number: u64) -> Result<(), Error> {
        let (Staging { tiling, operands, .. }, uploads) = (self.staging, self.staging.uploads().len());
        let panel = tiling.panel(number);
        // SAFETY: the caller's. A slot is filled only once the panels that used it have retired.
        unsafe {
            self.retire((number + 1).saturating_sub(self.staging.in_flight()))?;
            for (position, operand) in operands.iter().enumerate() {
                let slice = operand.number(tiling, &panel);
                let before =
                    self.held[position][(slice % operand.slots) as usize].replace(Held { slice, panel: number });
                if before.is_none_or(|before| before.slice != slice) {
                    self.retire(before.map_or(0, |before| before.panel + 1))?;
                    if position < uploads {
                        self.transfer.upload(operand.slice(&panel), self.scratch + operand.offset(tiling, &panel))?;
                    }
                }
            }
        }
        self.transfer.hand_over()
    }

    /// Waits for the first so many `panels`, and brings back the slices of C that they complete.
    ///
    /// # Safety
    /// As for [`run`]. Those panels must be queued.
    unsafe fn retire(&mut self, panels: u64) -> Result<(), Error> {
        let (tiling, c) = (&self.staging.tiling, self.staging.result());
        while self.retired < panels {
            let panel = tiling.panel(self.retired);
            self.ends[(self.retired % self.staging.in_flight()) as usize].wait()?;
            if tiling.is_last_along_k(&panel) {
                // SAFETY: the caller's.
                unsafe { self.transfer.download(c.slice(&panel), self.scratch + c.offset(tiling, &panel)) }?;
            }
            self.retired += 1;
        }
        Ok(())
    }
}
