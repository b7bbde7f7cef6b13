//! Gathering A to scratch, before its product.
//!
//! The sm90 kernel's own gather slows its tensor cores. So a copy is quicker where each row is multiplied many times.

use oxgemm_core::kernel::CHUNK;
use oxgemm_core::problem::{Axis, Blocks, Operand, Problem, Routing, Scales};

use super::tensor::Tensor;
use crate::backend::gpu::scratch_layout::{ALIGNMENT, packed};

/// The problem that gathers a `product`'s A to scratch at that `address`, and the bytes that it takes there.
///
/// Its scales are those of A and, transposed as a B's are, those of the copy. `None` unless there is one A, in whole chunks.
pub fn copying<'a>(product: &Problem<'a>, address: u64) -> Option<(Problem<'a>, u64)> {
    let (a, list) = (product.a?, product.routing.gather?);
    let has_chunks = a.cols.len.checked_mul(a.element.size().into())?.is_multiple_of(CHUNK.into());
    if !has_chunks || product.c.batch.entries() > 1 {
        return None;
    }
    let place = |operand: Operand<'a>, len: u64, offset: u64| {
        let (copy, bytes) =
            packed(&Operand { rows: Axis { len, ..operand.rows }, ..operand }, false, Tensor::ALIGNMENT)?;
        Some((Operand { address: address + offset, ..copy }, offset + bytes.next_multiple_of(ALIGNMENT)))
    };
    let (copy, bytes) = place(a, list.axis.len, 0)?;
    let copying = Problem { routing: Routing { gather: Some(list), ..Routing::NONE }, ..Problem::copy(a, copy) };
    let Some(scales @ Scales { operand, blocks: [down, across] }) = product.scales[0] else {
        return Some((copying, bytes));
    };
    let (len, down) = if down == Blocks::WHOLE { (1, down) } else { (list.axis.len, Blocks::SINGLES) };
    let (operand, bytes) = place(operand, len, bytes)?;
    let copied = Scales { operand, blocks: [down, across] };
    Some((Problem { scales: [Some(scales), Some(copied.transposed())], ..copying }, bytes))
}

/// The `product` that is left to do after that `copying`.
pub fn after<'a>(product: Problem<'a>, copying: &Problem<'a>) -> Problem<'a> {
    Problem {
        a: Some(copying.c),
        scales: [copying.scales[1].map(Scales::transposed), product.scales[1]],
        routing: Routing { gather: None, ..product.routing },
        ..product
    }
}
