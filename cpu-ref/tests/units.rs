//! The crate's unit tests. Within it, they would have all its kernels compiled a second time.

#[path = "../src/grid.rs"]
mod grid;

use oxgemm_core::problem::Triangle;
use oxgemm_core::{ElementType, c64};
use oxgemm_cpu::reference::Expected;

use crate::grid::Grid;

#[test]
fn any_range_yields_the_same_blocks_as_the_whole() {
    let grid = Grid { shape: [5, 7], block: [2, 3] };
    let blocks =
        |numbers| grid.blocks(numbers).map(|block| (block.entry, block.origin, block.shape)).collect::<Vec<_>>();
    let all = blocks(0..2 * grid.len());
    assert_eq!((all.len(), all[8], all[9]), (18, (0, [4, 6], [1, 1]), (1, [0, 0], [2, 3])));
    assert!((0..18).all(|first| blocks(first..18) == all[first as usize..]));
    let outside = grid.blocks(0..9).filter(|block| block.is_outside(Some(Triangle::Lower.into())));
    assert!(outside.map(|block| block.origin).eq([[0, 3], [0, 6], [2, 6], [4, 6]]));
}

#[test]
fn computes_a_known_element() {
    let product = Expected::dot([(c64::new(3.0, 4.0), c64::I), (2.0.into(), (-5.0).into())]);
    let old = Expected::element(f64::NAN.into());
    let expected = Expected::weighted([(2.0.into(), product), (c64::ZERO, old)]);
    assert_eq!(expected, Expected { value: c64::new(-28.0, 6.0), magnitude: 30.0 });
}

#[test]
fn admits_one_rounding_but_not_lost_precision() {
    let expected = Expected::element(1.0.into());
    assert!(expected.admits((1.0 + 2f64.powi(-11)).into(), ElementType::F16, 1));
    assert!(!expected.admits((1.0 + 2f64.powi(-10)).into(), ElementType::F16, 1));
    assert!(!expected.admits((1.0 + 2f64.powi(-11)).into(), ElementType::F32, 1000));
    assert!(!expected.admits(f64::NAN.into(), ElementType::F32, 1));
}
