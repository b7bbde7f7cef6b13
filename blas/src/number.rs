//! The four types that the routines come in.

use oxgemm::{Element, c32, c64};

pub trait Number: Element<Scalar = Self> {
    const IS_COMPLEX: bool;

    fn conjugate(self) -> Self;

    /// The same without its imaginary part.
    fn real_part(self) -> Self;

    fn is(self, value: f64) -> bool {
        self == Self::scalar(value)
    }
}

macro_rules! numbers {
    ($($real:ty, $complex:ty;)*) => {$(
        impl Number for $real {
            const IS_COMPLEX: bool = false;

            fn conjugate(self) -> Self {
                self
            }

            fn real_part(self) -> Self {
                self
            }
        }

        impl Number for $complex {
            const IS_COMPLEX: bool = true;

            fn conjugate(self) -> Self {
                self.conj()
            }

            fn real_part(self) -> Self {
                self.re.into()
            }
        }
    )*};
}
numbers! {
    f32, c32;
    f64, c64;
}
