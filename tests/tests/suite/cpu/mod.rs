//! What is particular to the CPU.

#[cfg(unix)]
mod fork;
mod instruction_sets;
mod interleaved;
mod memory;
mod threads;

use oxgemm::oxgemm_internal::force_instruction_set;
use oxgemm::{Cpu, Element, Gemm, Layout, MatMut, MatRef, c64};
use oxgemm_cases::from_c64;
use oxgemm_cpu::InstructionSet;

/// `cpu` with each instruction set that the processor has.
fn with_every_set(cpu: &Cpu) -> impl Iterator<Item = (InstructionSet, Cpu)> {
    InstructionSet::ALL.into_iter().filter_map(|set| Some((set, force_instruction_set(cpu.clone(), set)?)))
}

/// The same without the sets that only extend another, for types that gain nothing from those.
fn with_every_width(cpu: &Cpu) -> impl Iterator<Item = (InstructionSet, Cpu)> {
    with_every_set(cpu).filter(|(set, _)| !set.has_byte_dots())
}

/// Dense operands of a batch of products, with full mantissas.
struct Operands<T> {
    buffers: [Vec<T>; 3],
    layouts: [Layout; 3],
}

impl<T: Element> Operands<T> {
    /// `layout` has a `t` for each of A, B and C that is stored transposed, and otherwise an `n`.
    fn new(layout: &str, entries: usize, [m, n, k]: [usize; 3]) -> Self {
        let shapes = [[m, k], [k, n], [m, n]];
        let wave = |len: usize| (0..len).map(|i| from_c64(c64::new((i as f64).sin(), (i % 7) as f64 / 7.0))).collect();
        let layouts = [0, 1, 2].map(|i| {
            let ([rows, cols], is_transposed) = (shapes[i], layout.as_bytes()[i] == b't');
            (if is_transposed { Layout::col_major } else { Layout::row_major })(rows, cols)
                .batch(entries, (rows * cols) as isize)
        });
        Self { buffers: shapes.map(|[rows, cols]| wave(entries * rows * cols)), layouts }
    }

    fn call<'a>(&'a self, c: &'a mut [T]) -> Gemm<'a, T> {
        let [a, b] = [0, 1].map(|i| MatRef::new(&self.buffers[i], self.layouts[i]).unwrap());
        Gemm::new(a, b, MatMut::new(c, self.layouts[2]).unwrap()).alpha(T::scalar(0.3)).beta(T::scalar(0.7))
    }

    /// The result, and the plan.
    fn multiply(&self, cpu: &Cpu) -> (Vec<T>, String) {
        let mut c = self.buffers[2].clone();
        let plan = self.call(&mut c).plan(cpu).unwrap().to_string();
        self.call(&mut c).run(cpu).unwrap();
        (c, plan)
    }
}
