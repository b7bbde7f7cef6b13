//! A call's way from its symbol to its end, and the checks of its arguments, which are numbered as Fortran has them.

use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process;

use oxgemm::{Error, Triangle};

use crate::matrix::Matrix;
use crate::number::Number;
use crate::report::Timer;
use crate::xerbla::Handler;

/// Why a routine did not compute.
pub enum Failure {
    /// The argument with this number is bad. The order of the elements has number zero.
    Argument(u8),
    Device(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Device(error)
    }
}

/// The routine that a symbol stands for.
pub struct Symbol {
    pub routine: &'static str,
    /// Whether its first argument is the order.
    pub has_order: bool,
    pub handler: Handler,
}

impl Symbol {
    /// Has `compute` run with the `order` that this letter stands for.
    #[inline(always)]
    pub unsafe fn call(&self, order: u8, compute: impl FnOnce(Order) -> Result<(), Failure>) {
        let timer = Timer::start();
        let order = letter(0, order, b"CR").map(|it| Order { is_row_major: it == b'R' });
        let position = match panic::catch_unwind(AssertUnwindSafe(|| compute(order?))) {
            Ok(Ok(())) => return timer.map_or((), |timer| timer.record(self.routine)),
            Ok(Err(Failure::Argument(number))) => number + u8::from(self.has_order),
            Ok(Err(Failure::Device(error))) => self.abort(&error.to_string()),
            Err(_) => self.abort("it panicked"),
        };
        self.handler.report(self.routine, position);
    }

    /// BLAS has no way to say that a result is missing, so the program must not go on.
    #[cold]
    fn abort(&self, reason: &str) -> ! {
        let _ = writeln!(io::stderr(), "oxgemm-blas: {} failed: {reason}", self.routine);
        process::abort()
    }
}

/// An upper-case `letter` that must be one of those `allowed`.
#[inline]
pub fn letter(number: u8, letter: u8, allowed: &[u8]) -> Result<u8, Failure> {
    allowed.contains(&letter).then_some(letter).ok_or(Failure::Argument(number))
}

pub fn triangle(number: u8, uplo: u8) -> Result<Triangle, Failure> {
    Ok(if letter(number, uplo, b"UL")? == b'U' { Triangle::Upper } else { Triangle::Lower })
}

#[inline]
pub fn count(number: u8, value: i64) -> Result<usize, Failure> {
    usize::try_from(value).map_err(|_| Failure::Argument(number))
}

/// The way in which a call's matrices lie in memory.
#[derive(Clone, Copy)]
pub struct Order {
    is_row_major: bool,
}

impl Order {
    /// The matrix with that `shape` once `op` is applied: `N`, `T`, `C`, or `R` for the conjugate alone. Its leading dimension `ld`
    /// has this `number`.
    #[inline]
    pub fn matrix<T: Number>(
        self,
        number: u8,
        first: *const T,
        ld: i64,
        op: u8,
        shape: [usize; 2],
    ) -> Result<Matrix<T>, Failure> {
        let (ld, has_contiguous_rows) = (count(number, ld)?, self.is_row_major ^ matches!(op, b'T' | b'C'));
        let (strides, line) =
            if has_contiguous_rows { ([ld as isize, 1], shape[1]) } else { ([1, ld as isize], shape[0]) };
        let matrix = Matrix { first: first.cast_mut(), shape, strides, is_conjugated: matches!(op, b'C' | b'R') };
        (ld >= line.max(1)).then_some(matrix).ok_or(Failure::Argument(number))
    }
}
