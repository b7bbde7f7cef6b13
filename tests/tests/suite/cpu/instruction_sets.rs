//! Each instruction set, forced through each method.

use oxgemm::{Cpu, Element, Geam, Layout, MatMut, MatRef, OutputOf, bf16, c32, c64, f16};
use oxgemm_cases::strategies::{Inputs, Space, on_triangles, triangular_cases};
use oxgemm_cases::{Case, Data, Pitch, Placement, Target, check, check_all, check_triangular};
use oxgemm_core::ElementType::{self, Bf16, C64, F16, F32, F64};
use oxgemm_cpu::InstructionSet;

use super::{Operands, with_every_set, with_every_width};

/// Runs the cases of `space` on each set, and fails unless each of `wanted` is in some plan.
fn force(space: Space, cases: u32, wanted: &[&str]) {
    for (set, cpu) in with_every_width(&Cpu::new()) {
        let plans = check_all(Space { degenerate: false, ..space.clone() }.cases(), cases, &Target::host(cpu));
        assert!(plans.iter().all(|plan| plan.contains(&set.to_string()) || plan == "nothing to do"));
        // Fewer cases were asked for than it takes to reach them all.
        for words in wanted.iter().filter(|_| plans.len() >= cases as usize) {
            assert!(plans.iter().any(|plan| plan.contains(words)), "no plan for {set} has `{words}`");
        }
    }
}

/// A machine that is meant to cover some sets names them in `OXGEMM_TEST_SETS`, so that a missing one cannot pass.
#[test]
fn the_processor_has_those_that_it_should() {
    let found: Vec<String> = with_every_set(&Cpu::new()).map(|(set, _)| set.to_string()).collect();
    assert_eq!(found.last(), Some(&InstructionSet::Plain.to_string()));
    assert!(Operands::<f32>::new("nnn", 1, [2; 3]).multiply(&Cpu::new()).1.contains(&found[0]));
    for set in std::env::var("OXGEMM_TEST_SETS").iter().flat_map(|sets| sets.split(',')) {
        assert!(found.iter().any(|name| name == set), "{set} is not among {found:?}");
    }
}

#[test]
fn products() {
    force(Space { most: [200, 300, 90], ..Space::gemm() }, 250, &["tiles,", "with B packed", "with A and B packed"]);
}

#[test]
fn small_products() {
    force(Space { most: [20, 70, 40], most_entries: 2, ..Space::gemm() }, 600, &["tiles,"]);
}

#[test]
fn batches_of_small_products() {
    for inputs_are in [Inputs::Dense, Space::gemm().inputs_are] {
        let space = Space { most: [9, 20, 40], most_entries: 90, inputs_are, ..Space::gemm() };
        force(space.clone(), 250, &["tiles,", "dot products", "of the transpose"]);
        force(Space { most: [4; 3], ..space }, 150, &["an entry in each lane"]);
    }
}

#[test]
fn skinny_products() {
    let wanted = ["dot products", "nothing packed", "with A packed", "of the transpose"];
    for most in [[20, 700, 400], [700, 20, 400]] {
        force(
            Space { most, least_depth: 100, most_entries: 2, inputs_are: Inputs::InLines, ..Space::gemm() },
            100,
            &wanted,
        );
    }
}

#[test]
fn split_k_products() {
    let space = Space { most: [18, 18, 3000], least_depth: 4000, inputs_are: Inputs::Dense, ..Space::gemm() };
    force(space, 60, &["parts", "dot products", "tiles"]);
}

#[test]
fn fused_epilogues() {
    let deep = Space { most: [18, 18, 1000], least_depth: 2000, inputs_are: Inputs::Dense, ..Space::gemm() };
    let skinny = Space { most: [400, 20, 200], least_depth: 100, inputs_are: Inputs::InLines, ..Space::gemm() };
    let spaces =
        [(Space { most: [200, 300, 50], ..Space::gemm() }, 200), (deep, 30), (skinny, 50), (Space::geam(), 100)];
    for (_, cpu) in with_every_width(&Cpu::new()) {
        for (space, cases) in spaces.clone() {
            check_all(space.fused_cases(), cases, &Target::host(cpu.clone()));
        }
    }
}

#[test]
fn triangles() {
    for (_, cpu) in with_every_width(&Cpu::new()) {
        let target = Target::host(cpu);
        check_all(on_triangles(Space { most: [1, 260, 100], ..Space::gemm() }.cases()), 60, &target);
        check_triangular(triangular_cases([150, 70]), 80, &target);
    }
}

#[test]
fn geam() {
    force(Space::geam(), 300, &["add", "scale"]);
    force(Space::geam().tiny(), 100, &[]);
    (0..2).for_each(|long| force(Space::geam().thin(long), 60, &[]));
}

#[test]
fn products_of_several_blocks_each_way() {
    let [dense, transposed] = [Placement::DENSE, Placement::TRANSPOSED];
    let paged = Placement { pitch: Pitch::Padded(1024 - 600), ..dense };
    let cases: [(ElementType, [usize; 3], [Placement; 3]); 6] = [
        // Just small enough for the naive oracle to check every element.
        (C64, [19, 530, 400], [dense; 3]),
        (F64, [19, 400, 550], [dense; 3]),
        (F32, [520, 700, 600], [paged, dense, dense]),
        (F64, [130, 600, 700], [transposed, transposed, dense]),
        (F16, [700, 900, 30], [dense, transposed, dense]),
        (Bf16, [70, 700, 900], [transposed, dense, transposed]),
    ];
    for (_, cpu) in with_every_width(&Cpu::with_threads(1)) {
        let target = Target::host(cpu);
        for (element, lens, placements) in cases {
            let case = Case { placements, alpha: c64::new(2.0, -1.0), beta: 0.5.into(), ..Case::gemm(element, lens) };
            check(&case, &target);
        }
        check(
            &Case { data: Data::Random, placements: [transposed, dense, dense], ..Case::geam(F32, [700, 900]) },
            &target,
        );
    }
}

fn convert<T: Element, O: OutputOf<T>>(values: &[T], cpu: &Cpu) -> Vec<O> {
    let (mut converted, line) = (vec![O::default(); values.len()], Layout::row_major(1, values.len()));
    Geam::copy(MatRef::new(values, line).unwrap(), MatMut::new(&mut converted, line).unwrap()).run(cpu).unwrap();
    converted
}

#[test]
fn sixteen_bit_conversions_are_those_of_the_half_crate() {
    macro_rules! check_type {
        ($type:ty, $cpu:expr) => {{
            let same = |x: f32, y: f32| x.to_bits() == y.to_bits() || (x.is_nan() && y.is_nan());
            let all: Vec<$type> = (0..=u16::MAX).map(<$type>::from_bits).collect();
            let wide = convert::<$type, f32>(&all, $cpu);
            assert!(all.iter().zip(&wide).all(|(narrow, &wide)| same(narrow.to_f32(), wide)));
            // Each tie and its neighbours, and the NaNs whose payload would be dropped or would carry.
            let ties = wide.windows(2).map(|pair| (pair[0] / 2.0 + pair[1] / 2.0).to_bits());
            let ties = ties.chain([0x7f80_0002, 0x7fff_ffff, 0xffff_fffe, 0x477f_f000, 0x7f7f_8000]);
            let near: Vec<f32> =
                ties.flat_map(|bits| [-1, 0, 1].map(|step| f32::from_bits(bits.wrapping_add_signed(step)))).collect();
            for (&value, narrow) in near.iter().zip(convert::<f32, $type>(&near, $cpu)) {
                assert!(
                    same(narrow.to_f32(), <$type>::from_f32(value).to_f32()),
                    "{:#x} became {narrow}",
                    value.to_bits()
                );
            }
        }};
    }
    for (_, cpu) in with_every_width(&Cpu::with_threads(1)) {
        check_type!(f16, &cpu);
        check_type!(bf16, &cpu);
    }
}

#[test]
fn the_shortcut_for_small_products_gives_the_bits_of_their_plans() {
    fn compare<T: Element>(cpu: &Cpu) {
        for layout in ["nnn", "ntn", "tnn", "ttt", "nnt"] {
            let all = [[1; 3], [4; 3], [7, 19, 5], [1, 40, 64], [40, 1, 64], [2, 70, 200], [90, 2, 20], [50; 3]];
            for (lens, entries) in all.into_iter().flat_map(|lens| [1, 2, 19].map(|entries| (lens, entries))) {
                let operands = Operands::<T>::new(layout, entries, lens);
                // A stored alpha rules out the shortcut.
                let (mut c, alpha) = (operands.buffers[2].clone(), [T::scalar(0.3)]);
                operands.call(&mut c).alphas(&alpha).run(cpu).unwrap();
                assert!(c == operands.multiply(cpu).0, "{layout} {entries} of {lens:?}");
            }
        }
    }
    for (_, cpu) in with_every_set(&Cpu::new()) {
        compare::<bf16>(&cpu);
        compare::<f32>(&cpu);
        compare::<c32>(&cpu);
    }
}

/// A result larger than the last-level cache is written with non-temporal stores, in whole cache lines.
#[test]
fn non_temporal_stores_at_any_alignment() {
    let ([rows, cols], pitch, alpha) = ([4201, 1001], 1005, c32::new(2.0, -1.0));
    let a: Vec<c32> = (0..rows * cols).map(|i| c32::new((i % 4093) as f32, 1.0)).collect();
    // From an odd start, no element begins a line.
    for ((set, cpu), start) in with_every_width(&Cpu::new()).flat_map(|each| [(each.clone(), 0), (each, 1)]) {
        let mut parts = vec![0.0f32; start + 2 * rows * pitch];
        // SAFETY: a `c32` is two `f32`s, with their alignment.
        let (_, c, _) = unsafe { parts[start..].align_to_mut::<c32>() };
        c.fill(c32::I);
        let from = MatRef::new(&a, Layout::row_major(rows, cols)).unwrap();
        let padded = MatMut::new(c, Layout::strided(rows, cols, pitch as isize, 1)).unwrap();
        Geam::copy(from, padded).alpha(alpha).run(&cpu).unwrap();
        let expected = a.chunks(cols).flat_map(|row| row.iter().map(|value| alpha * value).chain([c32::I; 4]));
        assert!(c.iter().copied().eq(expected), "{set} from {start}");
    }
}
