//! Products with lists of rows or a gate, made of plain ones.
//!
//! A *piece* is some neighbouring rows of one group or entry. Its rows of A are gathered into a buffer if need be, and
//! multiplied straight into C, or else into accumulators that the epilogue gates and scatters.

use std::fmt;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::with_exposed_provenance;

use oxgemm_core::epilogue::Axpby;
use oxgemm_core::problem::{Axis, Batch, Blocks, Operand, Problem, Routing, RowList, ScalarArg, Scales};
use oxgemm_core::{ElementType, c64};

use crate::epilogue;
use crate::gemm::interleaved::rounding_block;
use crate::gemm::multiply_small;
use crate::grid::Block;
use crate::kernels::{AxpbyArgs, Library};
use crate::matrix::{Matrix, scalar_of};
use crate::product::Product;
use crate::runtime::threads::Threads;
use crate::runtime::workspace::{OutOfMemory, padded};
use crate::simd::CACHE_LINE;

/// About the bytes of the buffers. A piece reads all of its B, so it should be some hundreds of rows.
const BUFFER_BYTES: u64 = 32 << 20;
/// A piece goes to one thread if, for each further thread that it could use, there are so many times its rows to share.
const WHOLE_SHARE: u64 = 8;
/// The most pieces that are shared at a time.
const MOST_PIECES: usize = 256;

/// The numbers at some `places` of a `list`.
///
/// # Safety
/// It must be in host memory and have those, for as long as the iterator is used.
pub unsafe fn listed_rows(list: RowList, places: Range<u64>) -> impl Iterator<Item = u32> {
    let first = with_exposed_provenance::<u32>(list.address as usize);
    places.map(move |place| first.offset(place as isize * list.axis.stride as isize).read())
}

#[derive(Clone, Copy, Default)]
struct Piece {
    entry: u64,
    /// Its first row of the product, and how many it has.
    first: u64,
    rows: u64,
    /// The rows of the buffers that other pieces have before it.
    buffered: u64,
}

/// The buffers, and how they are shared.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The bytes that a row takes of gathered A, of its scales, and of accumulators. A buffer that is not needed has none.
    pitches: [u64; 3],
    /// The rows of each.
    most_rows: u64,
    rounding_block: Option<u64>,
    pub workers: usize,
}

/// A call under way.
#[derive(Clone, Copy)]
struct Run<'p, 'a> {
    plan: &'p Plan,
    problem: &'p Problem<'a>,
    library: Library,
    /// The address of the buffers.
    buffers: u64,
}

/// Some `rows` of one `entry` of an `operand`, from the `first` on.
fn part<'a>(operand: &Operand<'a>, entry: u64, first: u64, rows: u64) -> Operand<'a> {
    let whole = Operand { address: operand.entry_address(entry), batch: Batch::SINGLE, ..*operand };
    let axis = if rows == 1 { Axis::UNIT } else { Axis { len: rows, ..operand.rows } };
    Operand { address: whole.address_at(first as i64 * operand.rows.stride), rows: axis, ..whole }
}

/// All of one `entry` of an `operand`.
fn entry_of<'a>(operand: &Operand<'a>, entry: u64) -> Operand<'a> {
    part(operand, entry, 0, operand.rows.len)
}

impl Plan {
    pub fn new(problem: &Problem<'_>, library: Library, threads: Threads<'_>) -> Self {
        let (Routing { gather, scatter, .. }, [entries, m, n]) = (problem.routing, problem.extent());
        let pitch = |len: u64, element: ElementType| {
            padded(len.saturating_mul(element.size().into()).min(1 << 60) as usize).next_multiple_of(CACHE_LINE) as u64
        };
        let gathered =
            |operand: Option<&Operand<'_>>| gather.and(operand).map_or(0, |it| pitch(it.cols.len, it.element));
        let (accumulator, is_direct) =
            (problem.types().accumulator, scatter.is_none() && problem.post_ops.gate.is_none());
        let pitches = [
            gathered(problem.a.as_ref()),
            gathered(problem.scales[0].as_ref().map(|scales| &scales.operand)),
            if is_direct { 0 } else { pitch(n, accumulator) },
        ];
        let most_rows = BUFFER_BYTES.checked_div(pitches.iter().sum()).unwrap_or(u64::MAX).clamp(1, entries * m);
        let workers = threads.count_for(problem.work() as f64 / library.multiply_adds(accumulator));
        Self { pitches, most_rows, rounding_block: rounding_block(problem), workers }
    }

    /// # Safety
    /// As for [`crate::Plan::run`]. The lists must be valid, and this thread hold a reservation.
    pub unsafe fn run(&self, problem: &Problem<'_>, library: Library, threads: Threads<'_>) -> Result<(), OutOfMemory> {
        let (mut memory, bytes) = (Vec::<MaybeUninit<u8>>::new(), self.pitches.iter().sum::<u64>() * self.most_rows);
        memory.try_reserve_exact(bytes as usize + CACHE_LINE).map_err(|_| OutOfMemory { bytes: bytes as usize })?;
        let buffers = memory.as_mut_ptr().expose_provenance().next_multiple_of(CACHE_LINE) as u64;
        let (run, [_, m, n]) = (Run { plan: self, problem, library, buffers }, problem.extent());
        let row_work = n.saturating_mul(problem.depth().unwrap_or(1));
        let workers_for = |rows: u64| {
            threads.count_for(rows as f64 * row_work as f64 / library.multiply_adds(problem.types().accumulator))
        };
        let share = |pieces: &mut [Piece], rows: u64| {
            let (mut whole, mut whole_rows) = (0, 0);
            for place in 0..pieces.len() {
                let piece = pieces[place];
                if self.workers == 1 || piece.rows * WHOLE_SHARE * (workers_for(piece.rows) as u64 - 1) <= rows {
                    (pieces[whole], whole, whole_rows) = (piece, whole + 1, whole_rows + piece.rows);
                } else {
                    run.compute(piece, threads);
                }
            }
            let each = |number: u64| run.compute(pieces[number as usize], Threads::Caller);
            threads.parallel_for(workers_for(whole_rows), whole as u64, &|numbers| numbers.for_each(each));
        };

        let (mut pieces, mut count, mut buffered) = ([Piece::default(); MOST_PIECES], 0, 0);
        let end_of = |group: u64| problem.routing.ends.and_then(|ends| listed_rows(ends, group..group + 1).next());
        for entry in 0..problem.products() {
            let mut first = entry.checked_sub(1).and_then(end_of).map_or(0, u64::from);
            let end = end_of(entry).map_or(m, u64::from);
            while first < end {
                let left = end - first;
                let rows = if left <= self.most_rows { left } else { left.div_ceil(left.div_ceil(self.most_rows)) };
                if count == MOST_PIECES || buffered + rows > self.most_rows {
                    share(&mut pieces[..count], buffered);
                    (count, buffered) = (0, 0);
                }
                pieces[count] = Piece { entry, first, rows, buffered };
                (count, buffered, first) = (count + 1, buffered + rows, first + rows);
            }
        }
        share(&mut pieces[..count], buffered);
        Ok(())
    }
}

impl<'a> Run<'_, 'a> {
    /// A `piece`'s rows of buffer number `index`, as a matrix `like` another.
    fn buffer(&self, index: usize, piece: Piece, like: &Operand<'a>) -> Operand<'a> {
        let (Plan { pitches, most_rows, .. }, size) = (self.plan, u64::from(like.element.size()));
        let address = self.buffers + pitches[..index].iter().sum::<u64>() * most_rows + piece.buffered * pitches[index];
        let axis = |len: u64, stride: u64| if len == 1 { Axis::UNIT } else { Axis { len, stride: stride as i64 } };
        let (rows, cols) = (axis(piece.rows, pitches[index] / size), axis(like.cols.len, 1));
        Operand { address, rows, cols, batch: Batch::SINGLE, ..*like }
    }

    /// Has `threads` call `visit` on ranges of a `piece`'s rows, each of which has so many `bytes`.
    fn for_rows(piece: Piece, bytes: u64, threads: Threads<'_>, visit: impl Fn(Range<u64>) + Sync) {
        threads.parallel_for(threads.count_for((piece.rows * bytes) as f64 / 8.0), piece.rows, &visit);
    }

    /// A `piece`'s rows of A, or of its scales, which stand for `blocks` of those. It gathers them into a buffer.
    ///
    /// # Safety
    /// As for [`Run::compute`].
    unsafe fn gather(
        &self,
        index: usize,
        piece: Piece,
        list: RowList,
        rows: Scales<'a>,
        threads: Threads<'_>,
    ) -> Operand<'a> {
        let copy = self.buffer(index, piece, &rows.operand);
        let (from, to) = (Matrix::entry(&rows.operand, piece.entry), Matrix::new(&copy));
        let (cols, size) = (copy.cols.len as usize, copy.element.size() as usize);
        Self::for_rows(piece, self.plan.pitches[index], threads, |own| {
            for (place, row) in own.clone().zip(listed_rows(list, piece.first + own.start..piece.first + own.end)) {
                let (from, to) =
                    (from.skip(rows.blocks[0].block_of(row.into()) as usize, 0), to.skip(place as usize, 0));
                let run = if from.has_contiguous_rows() { cols } else { 1 };
                (0..cols)
                    .step_by(run)
                    .for_each(|col| from.at(0, col).copy_to_nonoverlapping(to.at(0, col), run * size));
            }
        });
        copy
    }

    /// The product of a `piece`'s rows with its entry of B, set in `c`.
    ///
    /// # Safety
    /// As for [`Run::compute`].
    unsafe fn product(&self, piece: Piece, c: Operand<'a>, threads: Threads<'_>) -> Problem<'a> {
        let (problem, Piece { entry, first, rows, .. }) = (self.problem, piece);
        let rows_of =
            |index: usize, all @ Scales { operand, blocks: [down, across] }: Scales<'a>| match problem.routing.gather {
                Some(list) => {
                    Scales { operand: self.gather(index, piece, list, all, threads), blocks: [Blocks::SINGLES, across] }
                }
                None => {
                    let [first_block, last_block] = [first, first + rows - 1].map(|row| down.block_of(row));
                    let operand = part(&operand, entry, first_block, last_block - first_block + 1);
                    Scales { operand, blocks: [down.starting_at(first), across] }
                }
            };
        Problem {
            operation: problem.operation,
            a: problem.a.map(|operand| rows_of(0, Scales { operand, blocks: [Blocks::SINGLES; 2] }).operand),
            b: problem.b.map(|b| entry_of(&b, entry)),
            scales: [
                problem.scales[0].map(|scales| rows_of(1, scales)),
                problem.scales[1].map(|scales| Scales { operand: entry_of(&scales.operand, entry), ..scales }),
            ],
            weights: problem.weights,
            ..Problem::copy(c, c)
        }
    }

    /// A `piece` as a small product, if it needs no buffer and no epilogue. Planning one would take as long as computing it.
    fn small_product(&self, Piece { entry, first, rows, .. }: Piece, scalars: Axpby<c64>) -> Option<Product> {
        let (problem, [a, b]) = (self.problem, self.problem.factors()?);
        let is_plain = self.plan.pitches == [0; 3] && !problem.is_fused() && problem.weights.is_none();
        let lens = [rows, b.cols.len, b.rows.len];
        (is_plain && !a.element.is_quantized() && scalars.uses_x() && Product::is_small(lens)).then(|| {
            let [a, c] = [a, &problem.c].map(|operand| Matrix::entry(operand, entry).skip(first as usize, 0));
            let product = Product { a, b: Matrix::entry(b, entry), c, lens: lens.map(|len| len as usize), scalars };
            if problem.c.is_column_major() { product.transposed() } else { product }
        })
    }

    /// Computes a `piece`.
    ///
    /// # Safety
    /// As for [`Plan::run`]. No other thread may have the piece's rows of the buffers.
    unsafe fn compute(&self, piece: Piece, threads: Threads<'_>) {
        let (Self { problem, library, .. }, Piece { entry, first, rows, .. }) = (*self, piece);
        let scalars = problem.epilogue_scalars().map(|arg| scalar_of(arg, problem.types().accumulator, entry));
        if let Some(product) = self.small_product(piece, scalars) {
            return multiply_small(library, &product).expect("this thread holds a reservation");
        }
        let multiply = |plain: &Problem<'_>| crate::Plan::new(plain, library, threads).run_plain();
        if self.plan.pitches[2] == 0 {
            let own = |operand: &Operand<'a>| part(operand, entry, first, rows);
            let mut direct = self.product(piece, own(&problem.c), threads);
            (direct.addend, direct.bias) = (problem.addend.as_ref().map(own), problem.bias.as_ref().map(own));
            [direct.alpha, direct.beta] = [scalars.alpha, scalars.beta].map(ScalarArg::Fixed);
            (direct.post_ops, direct.triangle) = (problem.post_ops, problem.triangle.map(|it| it.skip([first, 0])));
            direct.post_ops.rng = problem.post_ops.rng.map(|rng| rng.skip([entry, first, 0]));
            return multiply(&if direct.c.is_column_major() && direct.weights.is_none() {
                direct.transposed()
            } else {
                direct
            });
        }
        let cols = Axis { len: problem.extent()[2], stride: 1 };
        let accumulators = self.buffer(2, piece, &Operand { element: problem.types().accumulator, cols, ..problem.c });
        if scalars.uses_x() {
            multiply(&self.product(piece, accumulators, threads));
        }
        let [addend, c] = [problem.addend(), &problem.c].map(|operand| Matrix::entry(operand, entry));
        let finish = |place: u64, row: usize, count: u64| {
            let (acc, shape) =
                (Matrix::new(&accumulators).skip(place as usize, 0), [count as usize, problem.c.cols.len as usize]);
            let args = AxpbyArgs::new([acc, addend.skip(row, 0)], scalars, c.skip(row, 0), shape);
            epilogue::apply(library, problem, Block { entry, origin: [row, 0], shape }, args);
        };
        Self::for_rows(piece, self.plan.pitches[2], threads, |own| match problem.routing.scatter {
            Some(list) => {
                let targets = listed_rows(list, first + own.start..first + own.end);
                own.zip(targets).for_each(|(place, row)| finish(place, row as usize, 1));
            }
            None => finish(own.start, (first + own.start) as usize, own.end - own.start),
        });
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pitches {
            [0, _, 0] => f.write_str("a product for each group"),
            _ => write!(f, "products of up to {} rows, through buffers", self.most_rows),
        }?;
        self.rounding_block.map_or(Ok(()), |len| write!(f, ", X rounded to 8 bits in blocks of {len}"))
    }
}
