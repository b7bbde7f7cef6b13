//! Division by a number that the host knows before the launch. GPUs have no divide instruction.

/// A divisor with its reciprocal, after Granlund and Montgomery. Both operands must be below 2⁶³.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Divisor {
    value: u64,
    reciprocal: u64,
    shift: u32,
}

impl Divisor {
    /// Prepares to divide by `value`, which must not be zero.
    #[inline]
    pub const fn new(value: u64) -> Self {
        let shift = value.next_power_of_two().trailing_zeros();
        let quotient = if value.is_power_of_two() { 1 << 63 } else { ((1u128 << (63 + shift)) / value as u128) as u64 };
        Self { value, reciprocal: quotient + 1, shift }
    }

    /// The number that this divides by.
    #[inline]
    pub const fn value(self) -> u64 {
        self.value
    }

    /// The quotient and the remainder.
    #[inline]
    pub const fn divide(self, dividend: u64) -> (u64, u64) {
        let quotient = ((self.reciprocal as u128 * (dividend << 1) as u128) >> 64) as u64 >> self.shift;
        (quotient, dividend - quotient * self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_division_around_every_power_of_two_and_three() {
        let near: Vec<u64> = (0..64)
            .map(|power| 1 << power)
            .chain((0..40).map(|power| 3u64.pow(power)))
            .flat_map(|x| [x - 1, x, x + 1])
            .filter(|&x| x < 1 << 63)
            .collect();
        for &value in near.iter().filter(|&&value| value > 0) {
            for &dividend in &near {
                assert_eq!(Divisor::new(value).divide(dividend), (dividend / value, dividend % value));
            }
        }
    }
}
