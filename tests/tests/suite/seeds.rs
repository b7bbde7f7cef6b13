//! Stochastic rounding with a seed that is stored where the views are.

use oxgemm::*;
use oxgemm_cases::{Target, on_every_device};

use crate::refusals::assert_refused;

const ONE: Layout = Layout::row_major(1, 1);
const SIDES: [usize; 2] = [70, 90];

/// A product into a column-major C, and then a copy, with the seed `stored` or else `fixed`.
fn round<S>(
    a: MatRef<'_, f32, S>,
    c: MatMut<'_, bf16, S>,
    seeds: (Option<MatRef<'_, u64, S>>, Option<u64>),
    device: &dyn Device<S>,
) {
    let ((stored, fixed), (product, copy)) = (seeds, c.split_at_col(SIDES[0]).unwrap());
    let (mut product, mut copy) = (Gemm::new(a, a.t(), product.t()), Geam::copy(a, copy));
    if let Some(seed) = stored {
        (product, copy) = (product.seed(seed), copy.seed(seed));
    }
    if let Some(rounding) = fixed.map(|seed| Rounding::Stochastic { seed }) {
        (product, copy) = (product.rounding(rounding), copy.rounding(rounding));
    }
    product.run(device).and(copy.run(device)).unwrap();
}

fn rounded(target: &Target, stored: Option<u64>, fixed: Option<u64>) -> Vec<bf16> {
    let [m, k] = SIDES;
    let (a, mut c) = (Vec::from_iter((0..m * k).map(|i| (i as f32).sin())), vec![bf16::ZERO; m * (m + k)]);
    let (seeds, [in_a, in_c], second) =
        ([0, stored.unwrap_or(0)], [k, m + k].map(|cols| Layout::row_major(m, cols)), ONE.with_offset(1));
    match target {
        Target::Host(device) => {
            let seed = stored.map(|_| MatRef::new(&seeds, second).unwrap());
            round(MatRef::new(&a, in_a).unwrap(), MatMut::new(&mut c, in_c).unwrap(), (seed, fixed), device);
            c
        }
        #[cfg(feature = "gpu")]
        Target::Resident(gpu) => {
            let (a, mut c, seeds) = (gpu.upload(&a).unwrap(), gpu.upload(&c).unwrap(), gpu.upload(&seeds).unwrap());
            let seed = stored.map(|_| MatRef::new(&seeds, second).unwrap());
            round(MatRef::new(&a, in_a).unwrap(), MatMut::new(&mut c, in_c).unwrap(), (seed, fixed), gpu);
            c.to_vec().unwrap()
        }
    }
}

on_every_device! {
    fn a_stored_seed_gives_the_bits_of_that_fixed_one(target) {
        let results = [0, 7, u64::MAX].map(|seed| {
            let fixed = rounded(target, None, Some(seed));
            assert!(rounded(target, Some(seed), None) == fixed && rounded(target, Some(seed), Some(3)) == fixed);
            fixed
        });
        assert!(results[0] != results[1] && results[1] != results[2] && results[0] != rounded(target, None, None));
    }
}

#[test]
fn a_seed_is_one_value_for_stochastic_rounding() {
    let (seeds, mut c) = ([1u64, 2], [f16::ONE]);
    let mut run = |layout, rounding| {
        let call = Geam::scale(MatMut::new(&mut c, ONE).unwrap()).beta(0.3).rounding(rounding);
        call.seed(MatRef::new(&seeds, layout).unwrap()).run(&Cpu::new())
    };
    let stochastic = Rounding::Stochastic { seed: 0 };
    assert_refused(run(Layout::row_major(1, 2), stochastic), ErrorKind::Mismatch, "the seed is 1×2");
    assert_refused(run(ONE.batch(2, 1), stochastic), ErrorKind::Mismatch, "a batch of 1×1");
    assert_refused(run(ONE, Rounding::Nearest), ErrorKind::InvalidArgument, "`.seed()` has no meaning");
    assert_eq!(c, [f16::ONE]);
}
