//! The speed and the error of emulated products against their size, beside cuBLAS's native product and its own emulation.

use anyhow::Result;
use oxgemm::oxgemm_internal::{Overrides, force};
use oxgemm::{Element, Gpu};

use super::cublas::Cublas;
use super::{Bench, Sets, replay_in_turn, with_scratch_for};
use crate::accuracy;
use crate::shapes::BenchShape;
use crate::table::{CONTENDERS, EmulationRow};
use crate::workload::Workload;

const SIDES: [usize; 9] = [512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192];

/// Measures square products of `f32` and of `f64`.
pub fn measure_emulation(bench: &Bench, rounds: usize) -> Result<Vec<EmulationRow>> {
    let emulating = Cublas::emulating(&bench.gpu)?;
    let single = SIDES.map(|side| measure::<f32>(bench, &emulating, side, rounds));
    single.into_iter().chain(SIDES.map(|side| measure::<f64>(bench, &emulating, side, rounds))).collect()
}

fn measure<T: Element>(bench: &Bench, emulating: &Cublas, side: usize, rounds: usize) -> Result<EmulationRow> {
    let shape = BenchShape::parse("emulated", &format!("{} nn {side}x{side}x{side}", T::ELEMENT_TYPE))?;
    let workload = Workload::<T, T>::new(&shape, 0.0);
    let (mut sets, gpu) = (Sets::new(bench, &workload)?, with_scratch_for(&shape, bench.gpu.clone()));
    let ours: [Gpu; 3] =
        [None, Some(true), Some(false)].map(|emulates| force(&gpu, Overrides { emulates, ..Overrides::default() }));
    let call = |sets: &mut Sets<T, T>, contender: usize, number: usize| {
        let offsets = sets.pitches.map(|pitch| pitch * (number % sets.count));
        match ours.get(contender) {
            Some(gpu) => workload.run(sets.inputs.each_ref(), &mut sets.c, offsets, None, gpu),
            None => {
                [&bench.cublas, emulating][contender - ours.len()].run(&workload, &sets.inputs, &mut sets.c, offsets)
            }
        }
    };
    let mut results = CONTENDERS.map(|_| workload.old.clone());
    for (contender, result) in results.iter_mut().enumerate() {
        call(&mut sets, contender, 0)?;
        sets.c.read(0, result)?;
    }
    let count = sets.count;
    // SAFETY: the sets outlive the call.
    let seconds = unsafe {
        replay_in_turn(&bench.gpu, CONTENDERS.len(), count, rounds, |who, number| call(&mut sets, who, number))
    }?;
    let rates = std::array::from_fn(|contender| workload.operations() / seconds[contender] / 1e12);
    // A log keeps what was measured, even if the run is stopped.
    eprintln!("{shape}: {rates:.1?} TFLOP/s");
    Ok(EmulationRow { input: T::ELEMENT_TYPE, side, rates, errors: accuracy::errors(&workload, &results) })
}
