//! The six element types, and the others that views hold.

use core::fmt::Debug;
use core::ops::{Add, Mul};

pub use half::{bf16, f16};
use num_complex::Complex;

use super::{ElementType, f8e4m3, f8e5m2};

/// A complex number made of two `f32`.
#[allow(non_camel_case_types)]
pub type c32 = Complex<f32>;

/// A complex number made of two `f64`.
#[allow(non_camel_case_types)]
pub type c64 = Complex<f64>;

mod sealed {
    pub trait Storable {}
    pub trait OutputOf<T> {}
}

/// A type that views and buffers hold: an [`Element`], a [`Quantized`](super::Quantized) type, `u8`, `i32`, `u32` or `u64`. Sealed.
pub trait Storable: sealed::Storable + Copy + Default + Debug + PartialEq + Send + Sync + 'static {
    /// Internal, and exempt from the compatibility promise.
    #[doc(hidden)]
    const ELEMENT_TYPE: ElementType;
}

macro_rules! storable {
    ($($type:ty: $tag:ident),*) => {$(
        impl sealed::Storable for $type {}

        impl Storable for $type {
            const ELEMENT_TYPE: ElementType = ElementType::$tag;
        }
    )*};
}
storable!(f8e4m3: F8E4M3, f8e5m2: F8E5M2, i8: I8, u8: U8, i32: I32, u32: U32, u64: U64);

/// In a kernel, whichever 16-bit type its module is specialised for. The two differ only in the names of instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(transparent)]
pub struct Half(pub u16);

#[cfg(not(target_arch = "nvptx64"))]
impl Half {
    pub(crate) const ELEMENT_TYPE: ElementType = ElementType::F16;
}

/// In a kernel, whichever 8-bit types its module is specialised for. A copy moves them as `i8`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(transparent)]
pub struct Byte(pub i8);

#[cfg(not(target_arch = "nvptx64"))]
impl Byte {
    pub(crate) const ELEMENT_TYPE: ElementType = ElementType::I8;
}

/// A type that GEMM and GEAM take: [`f16`](struct@f16), [`bf16`], `f32`, `f64`, [`c32`] or [`c64`]. Sealed.
pub trait Element: Storable {
    /// The type of alpha, beta and the accumulators: `f32` for the 16-bit types, otherwise the type itself.
    type Scalar: Scalar;

    /// The scalar nearest to `value`, so that generic code can write a constant.
    fn scalar(value: f64) -> Self::Scalar {
        Scalar::from_c64(c64::new(value, 0.0))
    }

    /// Internal, and exempt from the compatibility promise, as is the method below.
    #[doc(hidden)]
    fn widen_to_scalar(self) -> Self::Scalar;

    #[doc(hidden)]
    fn round_from_scalar(value: Self::Scalar) -> Self;
}

/// A type that C may have when the inputs hold `T`: `T` itself, `f32` for 16-bit inputs, or either 16-bit type for
/// `f32` inputs. Sealed.
#[diagnostic::on_unimplemented(
    message = "inputs of type `{T}` cannot give a C of type `{Self}`",
    label = "A and B must have one type, and C that type or its pair",
    note = "real and complex matrices do not mix: copy the real one into complex elements, \
            or see \"Complex numbers\" in the guide",
    note = "`f16` and `bf16` inputs may give `f32`, and `f32` inputs may give either of those"
)]
pub trait OutputOf<T: Element>: sealed::OutputOf<T> + Element<Scalar = T::Scalar> {}

// The pairs are listed because a bound on `Scalar` alone would make `vec![0.0; n]` infer `f64`.
impl<T: Element> sealed::OutputOf<T> for T {}
impl<T: Element> OutputOf<T> for T {}

macro_rules! mixed_pairs {
    ($($input:ty => $output:ty),*) => {$(
        impl sealed::OutputOf<$input> for $output {}
        impl OutputOf<$input> for $output {}
    )*};
}
mixed_pairs!(f16 => f32, bf16 => f32, f32 => f16, f32 => bf16);

/// A type that accumulators and scalars have. `Default` is zero.
pub trait Scalar: Element<Scalar = Self> + Add<Output = Self> + Mul<Output = Self> {
    /// Rounds a scalar. Untyped code keeps alpha and beta as [`c64`], which holds every scalar exactly.
    #[doc(hidden)]
    fn from_c64(value: c64) -> Self;

    /// The exact inverse of [`Scalar::from_c64`].
    #[doc(hidden)]
    fn to_c64(self) -> c64;

    /// The complex conjugate if `conjugate`, otherwise the value.
    #[doc(hidden)]
    fn conjugate_if(self, conjugate: bool) -> Self;

    /// `scalar·self`. A real scalar scales each part alone, so that a scalar of one copies infinities faithfully.
    #[doc(hidden)]
    fn scaled_by(self, scalar: Self) -> Self;

    /// `self + a·b`, in fused multiply-adds.
    #[doc(hidden)]
    fn plus_product<F: Fused>(self, a: Self, b: Self) -> Self;
}

/// A device's fused `a·b + c`, which `core` cannot name on stable Rust.
#[allow(missing_docs)]
pub trait Fused {
    fn f32(a: f32, b: f32, c: f32) -> f32;
    fn f64(a: f64, b: f64, c: f64) -> f64;
}

macro_rules! element {
    ($type:ty, $tag:ident, $scalar:ty, $widen:expr, $round:expr) => {
        storable!($type: $tag);

        impl Element for $type {
            type Scalar = $scalar;

            #[inline]
            fn widen_to_scalar(self) -> $scalar {
                $widen(self)
            }

            #[inline]
            fn round_from_scalar(value: $scalar) -> Self {
                $round(value)
            }
        }
    };
}
element!(f16, F16, f32, f16::to_f32, f16::from_f32);
element!(bf16, Bf16, f32, bf16::to_f32, bf16::from_f32);
// Kernels convert these with instructions of their own.
#[cfg(target_arch = "nvptx64")]
element!(Half, F16, f32, |_| unreachable!(), |_| unreachable!());
#[cfg(target_arch = "nvptx64")]
element!(Byte, I8, f32, |_| unreachable!(), |_| unreachable!());

macro_rules! real_and_complex {
    ($real:ident, $real_tag:ident, $complex_tag:ident) => {
        element!($real, $real_tag, $real, core::convert::identity, core::convert::identity);
        element!(Complex<$real>, $complex_tag, Self, core::convert::identity, core::convert::identity);

        impl Scalar for $real {
            #[inline]
            fn from_c64(value: c64) -> Self {
                value.re as Self
            }

            #[inline]
            fn to_c64(self) -> c64 {
                c64::new(self.into(), 0.0)
            }

            #[inline]
            fn conjugate_if(self, _: bool) -> Self {
                self
            }

            #[inline]
            fn scaled_by(self, scalar: Self) -> Self {
                scalar * self
            }

            #[inline(always)]
            fn plus_product<F: Fused>(self, a: Self, b: Self) -> Self {
                F::$real(a, b, self)
            }
        }

        impl Scalar for Complex<$real> {
            #[inline]
            fn from_c64(value: c64) -> Self {
                Self::new(value.re as $real, value.im as $real)
            }

            #[inline]
            fn to_c64(self) -> c64 {
                c64::new(self.re.into(), self.im.into())
            }

            #[inline]
            fn conjugate_if(self, conjugate: bool) -> Self {
                if conjugate { self.conj() } else { self }
            }

            #[inline]
            fn scaled_by(self, scalar: Self) -> Self {
                if scalar.im == 0.0 { self.scale(scalar.re) } else { scalar * self }
            }

            #[inline(always)]
            fn plus_product<F: Fused>(self, a: Self, b: Self) -> Self {
                Self::new(
                    F::$real(-a.im, b.im, F::$real(a.re, b.re, self.re)),
                    F::$real(a.im, b.re, F::$real(a.re, b.im, self.im)),
                )
            }
        }
    };
}
real_and_complex!(f32, F32, C32);
real_and_complex!(f64, F64, C64);
