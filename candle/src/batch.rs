//! Makes a new tensor of any rank from calls that take three batch axes.

use std::array::from_fn;

use candle_core::{Result, Shape, bail};
use oxgemm::{Layout, MatMut};

use crate::backend::{Backend, Number};
use crate::gradient::Output;

/// The batch axes of one call.
const CALL_AXES: usize = 3;

/// A batch axis, with its stride in each input.
struct Axis<const INPUTS: usize> {
    len: usize,
    strides: [usize; INPUTS],
}

/// The batch axes of some `inputs`, innermost first. Those that continue one another in all inputs are merged.
fn merged_axes<const INPUTS: usize>(inputs: [&candle_core::Layout; INPUTS], lens: &[usize]) -> Vec<Axis<INPUTS>> {
    let mut axes: Vec<Axis<INPUTS>> = Vec::new();
    for (index, &len) in lens.iter().enumerate().rev().filter(|&(_, &len)| len > 1) {
        let strides = inputs.map(|input| input.stride()[index]);
        match axes.last_mut() {
            Some(inner) if inner.strides.map(|stride| stride * inner.len) == strides => inner.len *= len,
            _ => axes.push(Axis { len, strides }),
        }
    }
    axes
}

/// The elements of a new tensor. `compute` gets the layouts of a batch of the inputs' matrices, and a view of the
/// result's. The `inputs` have the axes of `shape`, but for the last two.
///
/// # Safety
/// If `compute` succeeds, it must have overwritten its whole view, without reading it.
pub unsafe fn new_output<B: Backend, O: Number, const INPUTS: usize>(
    backend: &B,
    inputs: [&candle_core::Layout; INPUTS],
    shape: Shape,
    mut compute: impl FnMut([Layout; INPUTS], MatMut<'_, O, B::Memory>) -> Result<()>,
) -> Result<Output> {
    let Some((lens, &[rows, cols])) = shape.dims().split_last_chunk() else { bail!("{shape:?} has no matrix") };
    if shape.dims().contains(&0) {
        // SAFETY: there is nothing to write.
        return Ok(Output { storage: unsafe { backend.fill::<O>(0, |_| Ok(())) }?, shape });
    }
    let bytes = shape.dims().iter().try_fold(size_of::<O>(), |bytes, &len| bytes.checked_mul(len));
    let Some(len) = bytes.map(|bytes| bytes / size_of::<O>()) else {
        bail!("a result of shape {shape:?} is too large")
    };

    let axes = merged_axes(inputs, lens);
    let (inner, outer) = axes.split_at(axes.len().min(CALL_AXES));
    let entries: usize = inner.iter().map(|axis| axis.len).product();
    let layout_of = |input: usize, call: usize| {
        let (own, rank) = (inputs[input], lens.len());
        let ([rows, cols], [down, across]) =
            ([0, 1].map(|i| own.dims()[rank + i]), [0, 1].map(|i| own.stride()[rank + i] as isize));
        let (offset, _) = outer.iter().fold((own.start_offset(), call), |(offset, rest), axis| {
            (offset + rest % axis.len * axis.strides[input], rest / axis.len)
        });
        let matrix = Layout::strided(rows, cols, down, across).with_offset(offset);
        inner.iter().fold(matrix, |layout, axis| layout.batch(axis.len, axis.strides[input] as isize))
    };
    let write = |first: *mut O| {
        let (part, part_len) =
            (Layout::row_major(rows, cols).batch(entries, (rows * cols) as isize), entries * rows * cols);
        (0..len / part_len).try_for_each(|call| {
            // SAFETY: the parts divide the storage, and `compute` only overwrites them.
            let result = unsafe { B::view_mut(first, part.with_offset(call * part_len)) }?;
            compute(from_fn(|input| layout_of(input, call)), result)
        })
    };
    // SAFETY: each part is written.
    let storage = unsafe { backend.fill(len, write) }?;
    Ok(Output { storage, shape })
}
