//! The many ways in which an operand can lie in its buffer. The index arithmetic is this file's own.

use oxgemm::Layout;

/// The distance between lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pitch {
    /// A line's length, and this many more.
    Padded(usize),
    /// The next multiple of 8, which keeps the lines of every element type aligned to 16 bytes.
    Aligned,
    /// The next multiple of 16, which does the same for 8-bit types.
    AlignedBytes,
    /// Exactly this, so that lines may overlap. For inputs alone.
    Fixed(usize),
}

/// How the entries are described.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batching {
    /// One axis over all entries.
    Flat,
    /// One axis with a negative stride.
    Backward,
    /// Three axes, the innermost with the largest stride.
    Axes,
    /// One axis with stride one, the matrix's strides widened to make room.
    Interleaved,
    /// The innermost axis, and a list in no order for the rest.
    Listed,
    /// As [`Batching::Listed`], with a view for each offset.
    Views,
    /// As [`Batching::Listed`], with an array of pointers on the GPU. In host memory it is [`Batching::Views`].
    Pointers,
    /// Three axes, the innermost with stride zero. For inputs alone.
    Grouped,
    /// One matrix for the whole batch. For inputs alone.
    Shared,
}

/// How one operand lies in its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    /// Whether the lines are columns.
    pub column_major: bool,
    /// The stride along a line.
    pub step: isize,
    /// The distance between lines.
    pub pitch: Pitch,
    /// Whether that distance is negative.
    pub backward: bool,
    /// How the entries are described.
    pub batching: Batching,
    /// The elements before the first, and after the last. It sets the alignment too.
    pub margin: usize,
    /// Whether the view is conjugated. For inputs alone.
    pub conjugate: bool,
}

impl Placement {
    /// Row-major, with no gaps.
    pub const DENSE: Self = Self {
        column_major: false,
        step: 1,
        pitch: Pitch::Padded(0),
        backward: false,
        batching: Batching::Flat,
        margin: 16,
        conjugate: false,
    };

    /// Column-major, with no gaps.
    pub const TRANSPOSED: Self = Self { column_major: true, ..Self::DENSE };

    /// A, B and C in the four layouts of a product: nn, tn, nt and tt.
    pub const LAYOUTS: [[Self; 3]; 4] = {
        let (n, t) = (Self::DENSE, Self::TRANSPOSED);
        [[n, n, n], [t, n, n], [n, t, n], [t, t, n]]
    };

    pub(crate) fn resolve(&self, [rows, cols]: [usize; 2], counts: [usize; 3]) -> Placed {
        let (len, lines) = if self.column_major { (rows, cols) } else { (cols, rows) };
        let line = len.max(1) * self.step.unsigned_abs().max(1);
        let pitch = match self.pitch {
            Pitch::Padded(more) => line + more,
            Pitch::Aligned => line.next_multiple_of(8),
            Pitch::AlignedBytes => line.next_multiple_of(16),
            Pitch::Fixed(pitch) => pitch,
        };
        let matrix = (pitch * lines.max(1)) as isize;
        let (entries, [inner, middle, outer]) = (counts.iter().product::<usize>(), counts);
        let widened = if self.batching == Batching::Interleaved { entries.max(1) as isize } else { 1 };
        let (along, across) = (self.step * widened, pitch as isize * widened * if self.backward { -1 } else { 1 });
        let strides = if self.column_major { [along, across] } else { [across, along] };

        let axes = match self.batching {
            Batching::Flat => vec![(entries, matrix)],
            Batching::Backward => vec![(entries, -matrix)],
            Batching::Axes => {
                vec![(inner, matrix * (middle * outer) as isize), (middle, matrix), (outer, matrix * middle as isize)]
            }
            Batching::Interleaved => vec![(entries, 1)],
            Batching::Listed | Batching::Views | Batching::Pointers => vec![(inner, matrix)],
            Batching::Grouped => vec![(inner, 0), (middle, matrix), (outer, matrix * middle as isize)],
            Batching::Shared => vec![],
        };
        let listed = middle * outer;
        let shuffled = |i: usize| if i.is_multiple_of(2) { listed - 1 - i / 2 } else { i / 2 };
        let list: Option<Vec<usize>> = matches!(self.batching, Batching::Listed | Batching::Views | Batching::Pointers)
            .then(|| (0..listed).map(|i| shuffled(i) * inner * matrix as usize).collect());

        let ends = || [(rows, strides[0]), (cols, strides[1])].into_iter().chain(axes.clone());
        let ends = || ends().map(|(len, stride)| len.saturating_sub(1) as isize * stride);
        let offset = self.margin + ends().filter(|end| *end < 0).sum::<isize>().unsigned_abs();
        let furthest =
            ends().filter(|end| *end > 0).sum::<isize>() as usize + list.iter().flatten().max().unwrap_or(&0);
        let len = offset + furthest + 1 + self.margin;
        Placed {
            shape: [rows, cols],
            strides,
            offset,
            axes,
            list,
            len,
            conjugate: self.conjugate,
            batching: self.batching,
            keeps_entries_apart: !matches!(self.pitch, Pitch::Fixed(_))
                && !matches!(self.batching, Batching::Grouped | Batching::Shared),
        }
    }
}

/// A placement, for one shape and batch.
pub struct Placed {
    shape: [usize; 2],
    strides: [isize; 2],
    offset: usize,
    axes: Vec<(usize, isize)>,
    pub list: Option<Vec<usize>>,
    pub len: usize,
    pub conjugate: bool,
    pub batching: Batching,
    /// Whether no element is in two entries.
    pub keeps_entries_apart: bool,
}

impl Placed {
    /// The entry that has element number `i` of [`Placed::indices`].
    pub fn entry_of(&self, i: usize) -> usize {
        i / (self.shape[0] * self.shape[1])
    }

    /// The index of each element of the first `entries` entries, row by row.
    pub fn indices(&self, entries: usize) -> impl Iterator<Item = usize> {
        let ([rows, cols], [row_stride, col_stride]) = (self.shape, self.strides);
        (0..entries).flat_map(move |mut entry| {
            let mut first = self.offset as isize;
            for &(count, stride) in &self.axes {
                first += (entry % count) as isize * stride;
                entry /= count;
            }
            first += self.list.as_ref().map_or(0, |list| list[entry] as isize);
            (0..rows as isize)
                .flat_map(move |i| (0..cols as isize).map(move |j| (first + i * row_stride + j * col_stride) as usize))
        })
    }

    pub fn layout(&self) -> Layout {
        let matrix = Layout::strided(self.shape[0], self.shape[1], self.strides[0], self.strides[1]);
        self.axes.iter().fold(matrix.with_offset(self.offset), |layout, &(count, stride)| layout.batch(count, stride))
    }
}
