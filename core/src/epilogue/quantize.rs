//! The arithmetic of quantising a block.

use crate::Quantized;

/// The scale of a block whose largest magnitude has these `bits`. Those of a larger one never give lower bits.
#[inline]
pub fn scale_for<Q: Quantized>(bits: u32) -> f32 {
    let magnitude = f32::from_bits(bits);
    if magnitude.is_finite() { magnitude / Q::LARGEST } else { f32::NAN }
}

/// What an element of a block with that `scale` is rounded from. A scale of zero leaves nothing to tell apart.
#[inline]
pub fn scaled_down(value: f32, scale: f32) -> f32 {
    value / if scale == 0.0 { 1.0 } else { scale }
}
