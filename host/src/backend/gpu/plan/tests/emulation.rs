//! Where products are emulated, and what their steps touch.

use super::*;
use crate::backend::gpu::jit;

pub fn emulable([a, b, c]: [Operand<'_>; 3]) -> Problem<'_> {
    normalise(Problem { operation: Operation::Gemm { permits: InputRounding::Pieces }, ..Problem::gemm(a, b, c) })
        .unwrap()
}

#[test]
fn only_where_it_is_quicker_and_keeps_the_bound() {
    let is_emulated = |props: DeviceProps, element, shape, limit| {
        planner(&props, limit).plan(&emulable(dense(element, shape))).unwrap().is_emulated()
    };
    for (props, element, shape, expected) in [
        (H100, F32, [2048; 3], true),
        (H100, C32, [4096; 3], true),
        (H100, F64, [8192; 3], true),
        (H100, C64, [4096; 3], true),
        (H100, F32, [512; 3], false),
        (H100, F64, [1024; 3], false),
        (H100, F32, [8192, 16, 8192], false),
        (H100, F32, [8192, 8192, 128], false),
        (H100, F64, [8192, 8192, 70_000], false),
        (H100, Bf16, [8192; 3], false),
        // There it was measured to lose 4%, and then to gain 27%.
        (DeviceProps::H200, F64, [2048; 3], false),
        (DeviceProps::H200, F64, [3072; 3], true),
        (DeviceProps::RTX_4090, F64, [1024; 3], true),
        (DeviceProps::RTX_4090, F32, [8192; 3], false),
        (DeviceProps::A100, F32, [4096; 3], true),
        (DeviceProps::T4, F64, [4096; 3], false),
    ] {
        assert_eq!(is_emulated(props, element, shape, GIB), expected, "{element} {shape:?} on {props:?}");
    }
    assert!(!is_emulated(H100, F64, [8192; 3], 0));
    assert!(!planner(&H100, GIB).plan(&product(dense(F32, [8192; 3]))).unwrap().is_emulated());
}

#[test]
fn pieces_and_sums_stay_within_the_scratch_and_panels_cover_c() {
    let overrides = Overrides { emulates: Some(true), ..Overrides::default() };
    for (element, props) in [F32, F64, C32, C64].into_iter().flat_map(|it| [H100, DeviceProps::A100].map(|on| (it, on)))
    {
        for (entries, limit) in [(1, GIB), (1, 30 << 20), (5, GIB), (5, 100 << 20)] {
            let [mut a, b, mut c] = laid_out(element, [2001, 1503, 777], [entries > 1, limit < GIB]);
            [a.batch, c.batch] = [Batch::strided(Axis { len: entries, stride: 1 << 22 }); 2];
            let plan = Planner { overrides, ..planner(&props, limit) }.plan(&emulable([a, b, c])).unwrap();
            let (all, scratch) = (steps(&plan), 1 << 50..=(1 << 50) + i128::from(plan.scratch_bytes()));
            assert!(plan.is_emulated() && plan.workspace_bytes() <= limit);
            let (native, emulated) = all.split_last().unwrap();
            assert!(native.writes_c && native.key.epilogue.is_guarded() && !native.params.guard.runs_if);
            let written: u64 = emulated.iter().filter(|step| step.writes_c).map(|step| step.problem.c.elements()).sum();
            assert_eq!(written, c.elements());
            for (_, operand) in
                emulated.iter().flat_map(|step| step.problem.operands()).filter(|it| it.1.address >= 1 << 50)
            {
                let last = operand.reach().high * i128::from(operand.element.size());
                assert!(scratch.contains(&(i128::from(operand.address) + last + 1)), "{operand:?}");
            }
            for step in all.iter().take(if limit == GIB && entries == 1 { usize::MAX } else { 0 }) {
                assert!(jit::ptx(step.variant, step.key).is_ok(), "{step}");
            }
        }
    }
}
