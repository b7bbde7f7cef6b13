//! Division by a number that the host knows before the launch. GPUs have no divide instruction.

/// A divisor with its reciprocal, after Granlund and Montgomery. Neither operand may have its top bit set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Divisor<U> {
    value: U,
    reciprocal: U,
    shift: u32,
}

macro_rules! widths {
    ($($word:ty => $double:ty),*) => {$(
        impl From<$word> for Divisor<$word> {
            /// Prepares to divide by `value`, which must not be zero.
            #[inline]
            fn from(value: $word) -> Self {
                let (top, shift) = (<$word>::BITS - 1, value.next_power_of_two().trailing_zeros() % <$word>::BITS);
                let scaled = || (((1 as $double) << (top + shift)) / value as $double) as $word;
                Self { value, reciprocal: if value.is_power_of_two() { 1 << top } else { scaled() } + 1, shift }
            }
        }

        impl Divisor<$word> {
            /// The number that this divides by.
            #[inline]
            pub const fn value(self) -> $word {
                self.value
            }

            /// The quotient and the remainder.
            #[inline]
            pub const fn divide(self, dividend: $word) -> ($word, $word) {
                let high = ((self.reciprocal as $double * (dividend << 1) as $double) >> <$word>::BITS) as $word;
                // SAFETY: `from` saw to that. Knowing it spares a mask, and a register to hold that.
                unsafe { core::hint::assert_unchecked(self.shift < <$word>::BITS) };
                (high >> self.shift, dividend - (high >> self.shift) * self.value)
            }
        }
    )*};
}
widths!(u32 => u64, u64 => u128);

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
                assert_eq!(Divisor::from(value).divide(dividend), (dividend / value, dividend % value));
                if value.max(dividend) < 1 << 31 {
                    let (value, dividend) = (value as u32, dividend as u32);
                    assert_eq!(Divisor::from(value).divide(dividend), (dividend / value, dividend % value));
                }
            }
        }
    }
}
