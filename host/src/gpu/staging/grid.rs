//! The steps of a call on host views: a grid over C's entries, rows and columns, and over k.

use std::array::from_fn;

/// The last of the grid's axes, which are walked with that one innermost.
pub const DEPTH: usize = 3;

/// A problem's length along each axis, and that of every step but the last.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub extent: [u64; 4],
    pub panel: [u64; 4],
    /// Whether C is covered by a block that grows from its corner, and not row by row. That needs the inputs latest.
    pub in_shells: bool,
}

/// Cell `number` of so many `rows` and `cols`. A block of them grows by a line along whichever side it has less of.
fn shell_cell([rows, cols]: [u64; 2], number: u64) -> [u64; 2] {
    let [mut high, mut wide] = [1, 0];
    loop {
        let (along, widens) = (number - high * wide, wide * rows < high * cols || high == rows);
        match widens {
            true if along < high => return [along, wide],
            true => wide += 1,
            false if along < wide => return [high, along],
            false => high += 1,
        }
    }
}

/// One cell of a [`Grid`].
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// Its position along each axis, counted in steps.
    pub place: [u64; 4],
    pub start: [u64; 4],
    pub len: [u64; 4],
    /// Whether it has the last values of k, and so finishes its part of C.
    pub finishes: bool,
}

impl Grid {
    /// The steps along each axis.
    pub fn counts(&self) -> [u64; 4] {
        from_fn(|axis| self.extent[axis].div_ceil(self.panel[axis]))
    }

    pub fn steps(&self) -> u64 {
        self.counts().iter().product()
    }

    pub fn cuts_depth(&self) -> bool {
        self.panel[DEPTH] < self.extent[DEPTH]
    }

    pub fn step(&self, number: u64) -> Step {
        let counts = self.counts();
        let mut place: [u64; 4] = from_fn(|axis| number / counts[axis + 1..].iter().product::<u64>() % counts[axis]);
        if self.in_shells {
            [place[1], place[2]] = shell_cell([counts[1], counts[2]], place[1] * counts[2] + place[2]);
        }
        self.step_at(place)
    }

    /// A step of each kind: the first and the last along every axis, and along k the second too, which adds to sums.
    pub fn distinct_steps(self) -> impl Iterator<Item = Step> {
        let last = self.counts().map(|count| count - 1);
        let corner = move |number: u64| from_fn(|axis| if number >> axis & 1 == 1 { last[axis] } else { 0 });
        let mut places: Vec<[u64; 4]> =
            (0..16).map(corner).flat_map(|at @ [e, i, j, l]| [at, [e, i, j, l.min(1)]]).collect();
        places.sort_unstable();
        places.dedup();
        places.into_iter().map(move |place| self.step_at(place))
    }

    fn step_at(&self, place: [u64; 4]) -> Step {
        let start: [u64; 4] = from_fn(|axis| place[axis] * self.panel[axis]);
        let len = from_fn(|axis| self.panel[axis].min(self.extent[axis] - start[axis]));
        Step { place, start, len, finishes: place[DEPTH] + 1 == self.counts()[DEPTH] }
    }

    /// Halves the steps along `axis`, where they must be longer than one. Long ones stay whole tiles.
    pub fn halve(&mut self, axis: usize) {
        let half = self.panel[axis].div_ceil(2);
        self.panel[axis] = half.next_multiple_of(if half > 512 { 256 } else { 1 });
    }

    /// Whichever of C's sides is longer in a step.
    pub fn longer_side(&self) -> usize {
        if self.panel[1] > self.panel[2] { 1 } else { 2 }
    }
}
