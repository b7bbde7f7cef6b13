//! How errors speak of a layout.

use std::fmt;

use oxgemm_core::problem::Operand;

/// Prints an operand's layout for an error.
pub struct Described<'a>(pub &'a Operand<'a>);

impl fmt::Display for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Operand { rows, cols, batch, .. } = self.0;
        write!(f, "a {}×{} layout with strides ({}, {})", rows.len, cols.len, rows.stride, cols.stride)?;
        let mut axes = batch.axes.iter().filter(|axis| axis.len != 1);
        axes.try_for_each(|axis| write!(f, " and a batch of {} at stride {}", axis.len, axis.stride))
    }
}
