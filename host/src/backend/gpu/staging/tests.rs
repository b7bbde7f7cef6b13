use oxgemm_core::ElementType;

use super::chunk::chunks;
use super::*;
use crate::backend::cpu::Cpu;
use crate::error::ErrorKind;

fn product([a, b, c]: [u64; 3], element: ElementType, [m, n, k]: [u64; 3]) -> Problem<'static> {
    let matrix = |address, rows, cols: u64| {
        let (rows, cols) = (Axis { len: rows, stride: cols as i64 }, Axis { len: cols, stride: 1 });
        Operand { address, element, rows, cols, batch: Batch::SINGLE, conjugate: false }
    };
    normalise(Problem::gemm(matrix(a, m, k), matrix(b, k, n), matrix(c, m, n))).unwrap()
}

#[test]
fn a_large_product_overlaps_and_sends_each_input_once() {
    let staging = Staging::new(&product([1 << 40; 3], ElementType::F32, [16384; 3]), 4 << 30).unwrap();
    assert_eq!((staging.tiling.count(), staging.traffic()), (64, [2 << 30, 1 << 30]));
    let small = Staging::new(&product([1 << 40; 3], ElementType::F32, [1024; 3]), 4 << 30).unwrap();
    assert_eq!((small.tiling.count(), small.bytes()), (1, 12 << 20));
}

#[test]
fn shells_cover_c_once_and_need_the_inputs_late() {
    for [rows, cols] in [[1, 1], [1, 5], [5, 1], [3, 7], [8, 4], [8, 8]] {
        let tiling = Tiling { extent: [2, rows, cols, 1], panel_len: [1; 4], order: Order::Shells };
        let mut places: Vec<_> = (0..tiling.count()).map(|number| tiling.panel(number).place).collect();
        let quarter = &places[..(rows / 2 * (cols / 2)) as usize];
        assert!(quarter.iter().all(|place| place[1] <= rows / 2 && place[2] <= cols / 2), "{quarter:?}");
        places.sort_unstable();
        let in_rows = Tiling { order: Order::RowMajor, ..tiling };
        assert!(places.into_iter().eq((0..tiling.count()).map(|number| in_rows.panel(number).place)));
    }
}

#[test]
fn any_product_keeps_to_the_limit_or_is_refused() {
    for shape in [[100_000; 3], [1, 1, 1 << 40], [1 << 36, 3, 3], [5000, 7, 123_457]] {
        let problem = product([1 << 50; 3], ElementType::Bf16, shape);
        for limit in [10_000, 1 << 20, 1 << 32] {
            assert!(Staging::new(&problem, limit).unwrap().bytes() <= limit);
        }
        assert_eq!(Staging::new(&problem, 100).err().unwrap().kind(), ErrorKind::OutOfMemory);
    }
}

/// Host memory stands in for the GPU's, and the CPU for its kernels.
#[test]
fn the_panels_and_their_chunks_add_up_to_the_product() {
    let [m, n, k] = [37, 70, 90];
    let [a, b] = [m * k, k * n].map(|len| (0..len).map(|i| (i * 7 % 5) as f64 - 2.0).collect::<Vec<f64>>());
    let expected: Vec<f64> = (0..m * n).map(|i| (0..k).map(|l| a[i / n * k + l] * b[l * n + i % n]).sum()).collect();
    for limit in [8000, 40_000, 1 << 20] {
        let (mut c, mut scratch) = (vec![f64::NAN; m * n], vec![f64::NAN; limit / 8]);
        let [a, b, at, scratch] = [a.as_ptr(), b.as_ptr(), c.as_mut_ptr(), scratch.as_mut_ptr()]
            .map(|pointer| pointer.expose_provenance() as u64);
        let problem = product([a, b, at], ElementType::F64, [m, n, k].map(|len| len as u64));
        let staging = Staging::new(&problem, limit as u64).unwrap();
        for panel in staging.tiling.panels() {
            let each = |operand: &StagedOperand<'static>| {
                let slot = scratch + operand.offset(&staging.tiling, &panel);
                chunks(operand.slice(&panel), 400).map(move |chunk| (chunk, slot + chunk.offset))
            };
            // SAFETY: the vectors hold the operands and the scratch.
            unsafe {
                staging.uploads().iter().flat_map(each).for_each(|(chunk, at)| chunk.pack(at, &mut []).unwrap());
                staging.problems(panel, scratch).for_each(|problem| Cpu::new().run(&problem).unwrap());
                each(staging.result())
                    .filter(|_| staging.tiling.is_last_along_k(&panel))
                    .for_each(|(chunk, at)| chunk.unpack(at, &mut []).unwrap());
            }
            let kind = |mut problem: Problem<'static>| {
                problem.operands_mut().for_each(|(_, operand)| operand.address %= 256);
                problem
            };
            let distinct: Vec<_> =
                staging.tiling.distinct_panels().flat_map(|it| staging.problems(it, scratch)).map(kind).collect();
            assert!(staging.problems(panel, scratch).all(|problem| distinct.contains(&kind(problem))));
            assert!(staging.operands.iter().flat_map(each).all(|(chunk, _)| chunk.bytes <= 400));
        }
        assert_eq!(c, expected);
    }
}
