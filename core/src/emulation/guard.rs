//! Whether splitting the inputs keeps every element's error within the bound. That follows from sums over each line alone.

use core::f32::consts::SQRT_2;

use super::residues::MOST_NORM;
use super::{Emulated, Part, Scheme};

/// More than the relative error of any of a line's sums.
const MARGIN: f32 = 1.0 / 512.0;

/// What is known of some elements of a line.
#[derive(Clone, Copy, Debug)]
pub struct Moments<R> {
    /// The largest magnitude of a part, and the least that is not zero.
    pub extremes: [R; 2],
    /// The sums of the square roots of the elements' moduli, of the moduli, and of their squares.
    pub sums: [R; 3],
}

/// What the guard knows of a line. Of a matrix it keeps the largest of each.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct LineBounds {
    /// What splitting may add to an element beyond a relative error, over the squared mean of the moduli's roots.
    pub rounding: f32,
    /// The standard deviation of those roots, over their mean.
    pub spread: f32,
}

impl<R: Part> Moments<R> {
    /// Those of no elements.
    #[inline(always)]
    pub fn none() -> Self {
        Self { extremes: [0.0.into(), f32::INFINITY.into()], sums: [0.0.into(); 3] }
    }

    /// Those of one `element`. `sqrt` must be good to 16 bits.
    #[inline(always)]
    pub fn of<T: Emulated<Part = R>>(element: T, sqrt: impl Fn(R) -> R) -> Self {
        let ([re, im], zero) = (element.parts().map(R::magnitude), R::from(0.0));
        let extremes = |part: R| Self { extremes: [part, if part > zero { part } else { R::RANGE }], ..Self::none() };
        let square = if T::PARTS == 1 { re * re } else { re * re + im * im };
        let (modulus, both) =
            if T::PARTS == 1 { (re, extremes(re)) } else { (sqrt(square), extremes(re).joined(extremes(im))) };
        Self { sums: [sqrt(modulus), modulus, square], ..both }
    }

    /// Those of both sets of elements.
    #[inline(always)]
    #[must_use]
    pub fn joined(self, Self { extremes: [largest, least], sums }: Self) -> Self {
        let [own_largest, own_least] = self.extremes;
        Self {
            extremes: [
                if largest > own_largest { largest } else { own_largest },
                if least < own_least { least } else { own_least },
            ],
            sums: [self.sums[0] + sums[0], self.sums[1] + sums[1], self.sums[2] + sums[2]],
        }
    }

    /// The unit and the bounds of a whole line of `len` elements of type `T`.
    #[inline(always)]
    pub fn of_line<T: Emulated<Part = R>>(self, len: u32, sqrt: impl Fn(R) -> R) -> (R, LineBounds) {
        let (Self { extremes: [largest, least], sums: [roots, moduli, squares] }, number) = (self, R::from);
        if largest == number(0.0) && moduli == number(0.0) {
            return (number(1.0), LineBounds::default());
        }
        // A NaN shows in the sums alone.
        let is_in_range = largest <= R::RANGE && largest * R::RANGE >= number(1.0) && moduli >= number(0.0);
        if !is_in_range {
            return (number(1.0), LineBounds { rounding: f32::INFINITY, spread: f32::INFINITY });
        }
        let (unit, in_units) = match R::SCHEME {
            Scheme::Halves => {
                // From an eighth of a unit on, the lower half loses nothing by being subnormal.
                let unit = largest.power_of_two() * number(1.0 / 16384.0);
                (unit, if least * number(8.0) >= unit { 0.0 } else { 1.0 / 16_777_216.0 })
            }
            Scheme::Residues => ((sqrt(squares) * R::from_c64((2.0 / MOST_NORM).into())).power_of_two(), 0.5),
        };
        let (mean_root, mean) =
            (roots * number((1.0 - MARGIN) / len as f32), moduli * number((1.0 + MARGIN) / len as f32));
        let per_squared_mean = number(1.0) / (mean_root * mean_root);
        let rounding = (unit * per_squared_mean).to_f32() * in_units * if T::PARTS == 1 { 1.0 } else { SQRT_2 };
        (unit, LineBounds { rounding, spread: sqrt(mean * per_squared_mean - number(1.0)).to_f32() })
    }
}

/// Whether splitting matrices with these bounds changes each element by at most `budget` times that of `|A|·|B|`.
#[inline(always)]
pub fn guard_holds([a, b]: [LineBounds; 2], budget: f32) -> bool {
    let error = a.rounding * (1.0 + b.spread * b.spread) + b.rounding * (1.0 + a.spread * a.spread);
    let overlap = (1.0 - a.spread * b.spread).max(0.0);
    error + a.rounding * b.rounding <= budget * overlap * overlap
}

impl Scheme {
    /// What its other errors leave of the bound of `4·√k·eps`, if anything, for lines of so many elements and `parts` of each.
    ///
    /// The tensor cores' sums of halves are added to an `f32` after each `run` of values.
    pub fn budget(self, k: u64, parts: u64, run: u64) -> Option<f32> {
        let (epsilon, others) = match self {
            Self::Residues => (f64::EPSILON as f32, 2.0),
            Self::Halves => {
                let (in_run, runs) = (0.75 * run as f32, (k * parts).div_ceil(run) as f32);
                (f32::EPSILON, (8.0 + in_run + 0.51 * runs) * if parts == 1 { 1.0 } else { SQRT_2 })
            }
        };
        let left = 0.99 * (4 * k.isqrt()) as f32 - others;
        (left >= 1.0 && k * parts <= Self::MOST_DEPTH).then_some(left * epsilon)
    }
}
