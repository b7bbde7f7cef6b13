//! The lists of rows and the gate of a case's product.

use oxgemm::{Gate, Layout};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::{Bias, Case, Given};

/// How rows fall into groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// At random places.
    Random,
    /// The same, with some left past the last end.
    Short,
    /// One group has them all.
    Skewed,
}

/// What is set. The case's m and n are the product's, and with groups its batch is theirs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Routing {
    pub groups: Option<Spread>,
    /// The rows of A, if it gathers.
    pub gathers_from: Option<usize>,
    /// The rows that C has beyond the product's, if it scatters.
    pub spare_rows: Option<usize>,
    pub gate: Option<Gate>,
    /// Whether the lists hold any numbers, as only a GPU takes them. C may then become anything.
    pub is_invalid: bool,
}

/// A case's ends, rows of A and rows of C.
pub struct Lists(pub [Option<Vec<u32>>; 3]);

impl Lists {
    /// The rows of the product that an `entry` has, of `m`.
    pub fn rows_in(&self, entry: usize, m: usize) -> std::ops::Range<usize> {
        let Some(ends) = &self.0[0] else { return 0..m };
        entry.checked_sub(1).map_or(0, |before| ends[before] as usize)..ends[entry] as usize
    }

    /// The rows of A and of C for a `row` of the product.
    pub fn route(&self, row: usize) -> [usize; 2] {
        [&self.0[1], &self.0[2]].map(|list| list.as_ref().map_or(row, |list| list[row] as usize))
    }
}

/// A buffer and a layout for a `list`, with a stride that goes by the `seed`. What lies between its numbers is no row.
pub fn place_list(list: &[u32], seed: u64) -> (Vec<u32>, Layout) {
    let stride: isize = [1, 1, 3, -1][seed as usize % 4];
    let (mut buffer, first) = (vec![u32::MAX; 3 * list.len() + 2], 1 + if stride < 0 { list.len() } else { 0 });
    for (place, &number) in (0..).zip(list) {
        buffer[first.wrapping_add_signed(place * stride)] = number;
    }
    (buffer, Layout::strided(1, list.len(), 0, stride).with_offset(first))
}

impl Case {
    /// The same case with this `routing`, and without what then has no meaning.
    pub fn routed(mut self, mut routing: Routing) -> Self {
        routing.gate.take_if(|_| self.types[0].is_complex());
        if routing.gate.is_some() {
            self.n = self.n.next_multiple_of(2);
            (self.beta, self.given[1], self.fused.addend) = (0.0.into(), Given::Plain, None);
            self.fused.bias = self.fused.bias.map(|(_, at)| (Bias::Row, at));
            // Keeps most gates where the activations bend.
            self.alpha /= self.k.isqrt().next_power_of_two() as f64;
        }
        Self { routing, ..self }
    }

    /// The counts of the batch of A, B, C, the addend or the bias, as `operand` 0 to 4.
    pub(crate) fn batch_of(&self, operand: usize) -> [usize; 3] {
        if self.routing.groups.is_some() && ![1, 4].contains(&operand) { [1; 3] } else { self.batch }
    }

    /// Its entries.
    pub(crate) fn entries_of(&self, operand: usize) -> usize {
        self.batch_of(operand).iter().product()
    }

    /// Its lists, which follow from its seed.
    pub(crate) fn lists(&self) -> Lists {
        let (Routing { groups, gathers_from, spare_rows, is_invalid, .. }, m) = (self.routing, self.m as u32);
        let (mut rng, count) = (SmallRng::seed_from_u64(!self.seed), self.entries_of(1));
        let ends = groups.map(|spread| {
            let mut ends = Vec::from_iter((0..count).map(|_| match spread {
                Spread::Skewed => m * rng.random_range(0..=1),
                _ => rng.random_range(0..=m),
            }));
            ends.sort_unstable();
            ends.last_mut().into_iter().filter(|_| spread != Spread::Short).for_each(|last| *last = m);
            ends
        });
        let mut gather = gathers_from.map(|rows| Vec::from_iter((0..m).map(|_| rng.random_range(0..rows as u32))));
        let mut scatter = spare_rows.map(|spare| {
            let mut rows = Vec::from_iter(0..m + spare as u32);
            rows.shuffle(&mut rng);
            rows[..self.m].to_vec()
        });
        // What is listed past the last end must not count.
        let used = ends.as_ref().map_or(m, |ends| ends.last().copied().unwrap_or(0));
        gather.iter_mut().chain(&mut scatter).for_each(|list| list[used as usize..].fill(u32::MAX));
        let mut lists = [ends, gather, scatter];
        for number in lists.iter_mut().flatten().flatten().filter(|_| is_invalid) {
            let choices = [*number, *number, 0, m, m + 1, rng.random_range(0..=2 * m), rng.random(), u32::MAX];
            *number = choices[rng.random_range(0..choices.len())];
        }
        Lists(lists)
    }
}
