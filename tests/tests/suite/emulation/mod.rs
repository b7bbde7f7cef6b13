//! `Precision::Emulated`, against exact arithmetic.

#[cfg(feature = "gpu")]
mod gpu;

use oxgemm::{Cpu, Precision};
use oxgemm_cases::emulation::{Factors, Kind, Model};
use oxgemm_cases::strategies::Space;
use oxgemm_cases::{Target, check_all};
use oxgemm_core::ElementType::{self, C32, C64, F32, F64};

const TYPES: [ElementType; 4] = [F32, F64, C32, C64];

/// Whether the guard holds, and the largest error that the model has regardless, over the bound.
fn modelled(element: ElementType, kind: Kind, shape @ [m, n, _]: [usize; 3]) -> (bool, f64) {
    let factors = Factors::new(element, kind, shape, 1);
    let model = Model::new(&factors);
    let errors = (0..m * n).map(|i| [i / n, i % n]).map(|place| factors.error(place, model.product(place)));
    (model.guard_holds, errors.max_by(f64::total_cmp).unwrap())
}

#[test]
fn ordinary_data_passes_the_guard_and_keeps_the_bound() {
    for (element, kind) in TYPES.into_iter().flat_map(|element| Kind::ORDINARY.map(|kind| (element, kind))) {
        for shape in [[5, 4, 700], [2, 2, 16_000]] {
            let (holds, error) = modelled(element, kind, shape);
            assert!(holds && error < 0.25, "{element} {kind:?} {shape:?}: {holds}, {error}");
            assert!(kind != Kind::Integers || error == 0.0);
        }
    }
}

#[test]
fn hard_data_keeps_the_bound_with_the_guard_and_breaks_it_without() {
    for element in TYPES {
        let (in_range, beyond) = Kind::HARD.split_at(4);
        for &kind in in_range {
            let (holds, error) = modelled(element, kind, [8, 8, 640]);
            assert!(!holds || error <= 1.0, "{element} {kind:?}: {error}");
            assert!(kind != Kind::OpposedScales || error > 100.0, "{element}: {error}");
        }
        for &kind in beyond {
            assert!(!Model::new(&Factors::new(element, kind, [3, 3, 640], 1)).guard_holds, "{element} {kind:?}");
        }
    }
}

/// The guard lets go somewhere between no scaling and a wild one, and the bound must hold up to there.
#[test]
fn the_bound_holds_up_to_the_guards_edge() {
    for element in TYPES {
        let (mut factors, mut passed) = (Factors::new(element, Kind::Positive, [2, 2, 1000], 2), 0);
        for _ in 0..60 {
            // Each line has a few large elements, which meet small ones.
            for (input, lines) in factors.lines.iter_mut().enumerate() {
                lines.iter_mut().flat_map(|line| line.iter_mut().skip(input).step_by(50)).for_each(|it| *it *= 2.0);
            }
            let model = Model::new(&factors);
            passed += usize::from(model.guard_holds);
            assert!(
                !model.guard_holds
                    || (0..4).all(|i| factors.error([i / 2, i % 2], model.product([i / 2, i % 2])) <= 1.0)
            );
        }
        assert!((3..40).contains(&passed), "{element}: {passed}");
    }
}

#[test]
fn the_cpu_computes_natively() {
    let space = Space { precision: Precision::Emulated, most: [40, 40, 700], ..Space::gemm() };
    assert!(check_all(space.cases(), 20, &Target::host(Cpu::new())).iter().all(|plan| !plan.contains("emulate")));
}
