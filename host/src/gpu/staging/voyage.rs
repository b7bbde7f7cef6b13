//! Takes the steps of a [`Staging`]. The host stays a few ahead of the GPU, so panels move while others are multiplied.

use oxgemm_core::problem::Problem;

use super::Staging;
use super::ferry::Ferry;
use crate::Error;
use crate::gpu::driver::event::Event;
use crate::gpu::driver::stream::Queue;

/// What a slot holds: the number of its panel, and of the last step that used it.
#[derive(Clone, Copy)]
struct Held {
    panel: u64,
    step: u64,
}

struct Voyage<'s, 'a> {
    staging: &'s Staging<'a>,
    ferry: Ferry<'s>,
    scratch: u64,
    /// By cargo and slot.
    held: Vec<Vec<Option<Held>>>,
    /// The end of each step that is under way.
    ends: Vec<Event>,
    /// The steps whose work has ended, and whose part of C is back.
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
    let steps = staging.grid.steps();
    let ends = (0..staging.lead()).map(|_| Event::new(&queue.current)).collect::<Result<_, _>>()?;
    let held = staging.cargo.iter().map(|cargo| vec![None; cargo.slots as usize]).collect();
    let mut voyage =
        Voyage { staging, ferry: Ferry::new(queue, staging.grid.extent[0])?, scratch, held, ends, retired: 0 };
    // SAFETY: the caller's.
    let outcome = (0..steps).try_for_each(|number| unsafe {
        voyage.load(number)?;
        staging.problems(number, scratch).try_for_each(|problem| compute(&problem))?;
        voyage.ends[(number % staging.lead()) as usize].record(queue.stream.raw())
    });
    // SAFETY: as above.
    let outcome = outcome.and_then(|()| unsafe { voyage.retire(steps) });
    outcome.map_err(|why| why.with_wrote_c(voyage.ferry.has_delivered))
}

impl Voyage<'_, '_> {
    /// Brings the panels of step `number` that are not on the GPU yet.
    ///
    /// # Safety
    /// As for [`run`]. The earlier steps must be queued.
    unsafe fn load(&mut self, number: u64) -> Result<(), Error> {
        let (Staging { grid, cargo, .. }, uploads) = (self.staging, self.staging.uploads().len());
        let step = grid.step(number);
        // SAFETY: the caller's. A slot is filled only once the steps that used it have retired.
        unsafe {
            self.retire((number + 1).saturating_sub(self.staging.lead()))?;
            for (position, cargo) in cargo.iter().enumerate() {
                let panel = cargo.number(grid, &step);
                let before = self.held[position][(panel % cargo.slots) as usize].replace(Held { panel, step: number });
                if before.is_none_or(|before| before.panel != panel) {
                    self.retire(before.map_or(0, |before| before.step + 1))?;
                    if position < uploads {
                        self.ferry.upload(cargo.panel(&step), self.scratch + cargo.offset(grid, &step))?;
                    }
                }
            }
        }
        self.ferry.hand_over()
    }

    /// Waits for the first so many `steps`, and brings back the parts of C that they finish.
    ///
    /// # Safety
    /// As for [`run`]. Those steps must be queued.
    unsafe fn retire(&mut self, steps: u64) -> Result<(), Error> {
        let (grid, c) = (&self.staging.grid, self.staging.result());
        while self.retired < steps {
            let step = grid.step(self.retired);
            self.ends[(self.retired % self.staging.lead()) as usize].wait()?;
            if step.finishes {
                // SAFETY: the caller's.
                unsafe { self.ferry.download(c.panel(&step), self.scratch + c.offset(grid, &step)) }?;
            }
            self.retired += 1;
        }
        Ok(())
    }
}
