//! Where a call's listed offsets lie in its scratch.

use std::ptr;

use oxgemm_core::problem::{List, Offsets, Operand, Problem, Role};

/// The lists that the host holds of a problem's operands, one after another, in bytes.
#[derive(Clone, Copy)]
pub struct Lists<'a> {
    /// For each [`Role`]: the offsets, and their unit.
    lists: [(&'a [usize], u32); Role::ALL.len()],
    pub address: u64,
}

impl<'a> Lists<'a> {
    /// Those of `problem`, from that `address` on.
    pub fn new(problem: &Problem<'a>, address: u64) -> Self {
        let lists = Role::ALL.map(|role| match problem.get(role).and_then(|operand| operand.batch.list) {
            Some(List { offsets: Offsets::OnHost(offsets, unit), .. }) => (offsets, unit),
            _ => (&[][..], 0),
        });
        Self { lists, address }
    }

    /// The offsets in all.
    pub fn count(&self) -> usize {
        self.lists.iter().map(|(list, _)| list.len()).sum()
    }

    /// What the GPU must hold.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        self.lists
            .into_iter()
            .flat_map(|(list, unit)| list.iter().map(move |&it| (it as u64).wrapping_mul(unit.into())))
    }

    /// The address on the GPU of the list of `operand`, one of the problem's, or zero if it has none.
    pub fn address_of(&self, operand: &Operand<'_>) -> u64 {
        match operand.batch.list.map(|list| list.offsets) {
            Some(Offsets::OnGpu { address, .. }) => address,
            Some(Offsets::OnHost(list, unit)) => {
                let earlier = self.lists.iter().take_while(|other| !(ptr::eq(other.0, list) && other.1 == unit));
                self.address + earlier.map(|other| 8 * other.0.len() as u64).sum::<u64>()
            }
            None => 0,
        }
    }
}
