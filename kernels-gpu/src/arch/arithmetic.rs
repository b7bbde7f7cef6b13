//! Conversions and fused multiply-adds. `half` converts in some fifty instructions, and rustc fuses nothing.

use core::arch::asm;
use core::mem::transmute;

use oxgemm_core::emulation::Part;
use oxgemm_core::types::{Fused, Half};
use oxgemm_core::{Element, ElementType, bf16, c32, c64, f16};

/// An element type as kernels handle it.
pub trait DeviceElement: Element<Scalar: InnerLoop> {
    /// The type whose epilogue a product of this one has. That settles the types that C may have.
    type EpilogueInput: DeviceElement<Scalar = Self::Scalar>;

    fn widen(self) -> Self::Scalar;

    /// Rounds to nearest, ties to even.
    fn round(value: Self::Scalar) -> Self;
}

macro_rules! converted {
    ($($type:ty: $name:literal),*) => {$(
        impl DeviceElement for $type {
            type EpilogueInput = Self;

            fn widen(self) -> f32 {
                let wide;
                // SAFETY: works on registers alone.
                unsafe {
                    asm!(concat!("cvt.f32.", $name, " {}, {};"), out(reg32) wide, in(reg16) transmute::<Self, u16>(self), options(pure, nomem));
                }
                wide
            }

            fn round(value: f32) -> Self {
                let bits;
                // SAFETY: works on registers alone, and any 16 bits are an element.
                unsafe {
                    asm!(concat!("cvt.rn.", $name, ".f32 {}, {};"), out(reg16) bits, in(reg32) value, options(pure, nomem));
                    transmute::<u16, Self>(bits)
                }
            }
        }
    )*};
}
converted!(f16: "f16", Half: "#half");

impl DeviceElement for bf16 {
    type EpilogueInput = Self;

    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    fn round(value: f32) -> Self {
        let bits;
        // SAFETY: works on registers alone. The host spells it out for Turing.
        unsafe { asm!("cvt.rn.bf16.f32 {}, {};", out(reg16) bits, in(reg32) value, options(pure, nomem)) };
        Self::from_bits(bits)
    }
}

macro_rules! own_scalars {
    ($($type:ty),*) => {$(
        impl DeviceElement for $type {
            type EpilogueInput = Self;

            fn widen(self) -> Self {
                self
            }

            fn round(value: Self) -> Self {
                value
            }
        }
    )*};
}
own_scalars!(f32, f64, c32, c64);

/// The GPU's fused multiply-add.
pub struct Fma;

impl Fused for Fma {
    fn f32(a: f32, b: f32, c: f32) -> f32 {
        core::f32::math::mul_add(a, b, c)
    }

    fn f64(a: f64, b: f64, c: f64) -> f64 {
        core::f64::math::mul_add(a, b, c)
    }
}

/// Arithmetic for an inner loop, which `ptxas` gets just as it is written.
pub trait InnerLoop {
    /// `-self`, as an instruction that `ptxas` folds into the next. LLVM would flip the bit.
    fn negated(self) -> Self;

    /// `self + a·b`, with `b` conjugated if the constant `conjugate` says so. LLVM would move a plain one past barriers
    /// and loads, and run out of registers.
    fn add_product(self, a: Self, b: Self, conjugate: bool) -> Self;
}

macro_rules! inner_loops {
    ($($real:ident, $complex:ident, $class:ident;)*) => {$(
        impl InnerLoop for $real {
            fn negated(self) -> Self {
                let negated;
                // SAFETY: works on registers alone.
                unsafe {
                    asm!(concat!("neg.", stringify!($real), " {}, {};"), out($class) negated, in($class) self, options(pure, nomem));
                }
                negated
            }

            fn add_product(mut self, a: Self, b: Self, _: bool) -> Self {
                // SAFETY: works on registers alone.
                unsafe {
                    asm!(concat!("fma.rn.", stringify!($real), " {0}, {1}, {2}, {0};"), inout($class) self, in($class) a, in($class) b);
                }
                self
            }
        }

        impl InnerLoop for $complex {
            fn negated(self) -> Self {
                Self::new(self.re.negated(), self.im.negated())
            }

            fn add_product(self, a: Self, b: Self, conjugate: bool) -> Self {
                let (b_im, minus_b_im) = if conjugate { (b.im.negated(), b.im) } else { (b.im, b.im.negated()) };
                let (re, im) = (self.re.add_product(a.re, b.re, false), self.im.add_product(a.re, b_im, false));
                Self::new(re.add_product(a.im, minus_b_im, false), im.add_product(a.im, b.re, false))
            }
        }
    )*};
}
inner_loops! {
    f32, c32, reg32;
    f64, c64, reg64;
}

/// `1 / x` to within its last bit, where neither is subnormal.
pub fn reciprocal(x: f32) -> f32 {
    let inverse;
    // SAFETY: works on registers alone.
    unsafe { asm!("rcp.approx.ftz.f32 {}, {};", out(reg32) inverse, in(reg32) x, options(pure, nomem)) };
    inverse
}

/// The low word of `high` and `low` joined, and shifted right by `bits` modulo 32.
pub fn funnel_shift(low: u32, high: u32, bits: u32) -> u32 {
    let word;
    // SAFETY: works on registers alone.
    unsafe {
        asm!("shf.r.wrap.b32 {}, {}, {}, {};", out(reg32) word, in(reg32) low, in(reg32) high, in(reg32) bits, options(pure, nomem));
    }
    word
}

/// A word with its lowest `count` bits set, which may be more than it has.
pub fn low_bits(count: u32) -> u32 {
    let word;
    // SAFETY: works on registers alone.
    unsafe { asm!("shf.l.clamp.b32 {}, -1, 0, {};", out(reg32) word, in(reg32) count, options(pure, nomem)) };
    word
}

/// `one` unless `condition` is zero, and then `other`. LLVM would turn an `if` on an array's words into an index.
pub fn select(condition: u32, one: u32, other: u32) -> u32 {
    let word;
    // SAFETY: works on registers alone.
    unsafe {
        asm!(
            "{{.reg .pred p; setp.ne.b32 p, {1}, 0; selp.b32 {0}, {2}, {3}, p;}}",
            out(reg32) word, in(reg32) condition, in(reg32) one, in(reg32) other, options(pure, nomem),
        );
    }
    word
}

/// The square root of a `part`, good to 16 bits. That of a subnormal `f64` is zero, and that of its infinity NaN.
pub fn square_root<R: Part>(part: R) -> R {
    if R::ELEMENT_TYPE == ElementType::F64 {
        let square = part.to_c64().re;
        let reciprocal: f64;
        // SAFETY: works on registers alone.
        unsafe { asm!("rsqrt.approx.ftz.f64 {}, {};", out(reg64) reciprocal, in(reg64) square, options(pure, nomem)) };
        return R::from_c64(if square < f64::MIN_POSITIVE { 0.0 } else { square * reciprocal }.into());
    }
    let root: f32;
    // SAFETY: works on registers alone.
    unsafe { asm!("sqrt.approx.f32 {}, {};", out(reg32) root, in(reg32) part.to_f32(), options(pure, nomem)) };
    root.into()
}

/// The integer nearest to `value`.
pub fn round_to_integer(value: f64) -> i64 {
    let integer;
    // SAFETY: works on registers alone.
    unsafe { asm!("cvt.rni.s64.f64 {}, {};", out(reg64) integer, in(reg64) value, options(pure, nomem)) };
    integer
}

/// A `sum` plus the dot product of two words of unsigned bytes.
pub fn add_dot_of_bytes(one: u32, other: u32, mut sum: u32) -> u32 {
    // SAFETY: works on registers alone.
    unsafe {
        asm!("dp4a.u32.u32 {0}, {1}, {2}, {0};", inout(reg32) sum, in(reg32) one, in(reg32) other, options(pure, nomem))
    };
    sum
}

/// Four `bytes` in one word, the first lowest.
pub fn pack_bytes(bytes: [u32; 4]) -> u32 {
    let word;
    // SAFETY: works on registers alone.
    unsafe {
        asm!(
            "{{.reg .b32 high; cvt.pack.sat.u8.s32.b32 high, {4}, {3}, 0; cvt.pack.sat.u8.s32.b32 {0}, {2}, {1}, high;}}",
            out(reg32) word, in(reg32) bytes[0], in(reg32) bytes[1], in(reg32) bytes[2], in(reg32) bytes[3], options(pure, nomem),
        );
    }
    word
}
