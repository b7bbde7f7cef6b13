//! Runs cases among guard values, and compares the results with the oracle's.

use std::cell::{OnceCell, RefCell};
use std::fmt::Debug;

use oxgemm::{Activation, Cpu, Element, Error, OutputOf, Plan, Precision, Rounding, bf16, c64, f16};
use oxgemm_core::epilogue::{RngCounter, round_stochastically};
use oxgemm_core::{ElementType, Scalar, with_types};
use oxgemm_cpu::reference::Expected;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::call::Buffers;
use crate::placement::Placed;
use crate::scaling::quantized;
use crate::target::with_holder;
use crate::{Case, Data, PostOp, QuantizeCase, Target, oracle};

pub(crate) const POISON: c64 = c64::new(f64::NAN, f64::NAN);
/// Finite, so that a stray read-modify-write shows as well as a stray write, and no result of any case.
pub(crate) const GUARD: c64 = c64::new(-12288.0, 12288.0);

/// The element nearest to `value`, without its imaginary part if the type is real.
pub fn from_c64<T: Element>(value: c64) -> T {
    T::round_from_scalar(Scalar::from_c64(value))
}

/// The element's exact value.
pub fn to_c64<T: Element>(element: T) -> c64 {
    element.widen_to_scalar().to_c64()
}

/// Runs `case` on `target` and returns its plan.
///
/// # Panics
/// If the result is wrong.
pub fn check(case: &Case, target: &Target) -> String {
    verify(case, case, target).unwrap_or_else(|fault| panic!("{fault}\n{case:?}"))
}

/// So many `cases` from a fixed seed, which `PROPTEST_RNG_SEED` overrides.
pub fn config(cases: u32) -> Config {
    let from_environment = Config::default();
    let is_seeded = from_environment.rng_seed != RngSeed::Random;
    let rng_seed = if is_seeded { from_environment.rng_seed } else { RngSeed::Fixed(1) };
    Config { cases, rng_seed, failure_persistence: None, ..from_environment }
}

/// Runs `cases` cases from `strategy` and returns their plans. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` override the
/// number and the fixed seed.
///
/// # Panics
/// If a result is wrong, with the first case and the smallest found.
pub fn check_all(strategy: impl Strategy<Value = Case>, cases: u32, target: &Target) -> Vec<String> {
    check_each(strategy, cases, target).into_iter().map(|(_, plan)| plan).collect()
}

/// As [`check_all`], and returns each case with its plan.
pub fn check_each(strategy: impl Strategy<Value = Case>, cases: u32, target: &Target) -> Vec<(Case, String)> {
    run_cases(strategy, cases, |case| verify(case, case, target))
}

/// As [`check_all`], for calls of `Quantize`.
pub fn check_quantizing(strategy: impl Strategy<Value = QuantizeCase>, cases: u32, target: &Target) -> Vec<String> {
    run_cases(strategy, cases, |case| case.verify(target)).into_iter().map(|(_, plan)| plan).collect()
}

pub(crate) fn run_cases<C: Debug>(
    strategy: impl Strategy<Value = C>,
    cases: u32,
    verify: impl Fn(&C) -> Result<String, String>,
) -> Vec<(C, String)> {
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { cases };
    let config = Config { max_shrink_iters: 300, ..config(cases) };
    let (plans, first_fault) = (RefCell::new(Vec::new()), OnceCell::new());
    let outcome = TestRunner::new(config).run(&strategy, |case| {
        // After a fault on the GPU every case fails, so the smallest says nothing.
        let note = |fault: &String| _ = first_fault.set(format!("{fault}\n{case:?}"));
        let plan = verify(&case).inspect_err(note).map_err(TestCaseError::fail)?;
        plans.borrow_mut().push((case, plan));
        Ok(())
    });
    outcome.map_or_else(|smallest| panic!("first: {first_fault:?}\nsmallest: {smallest:?}"), |()| plans.into_inner())
}

/// Whether `case` would fail on a device that dropped `post_op` and was right otherwise. The CPU plays that device.
pub fn fails_without(case: &Case, post_op: PostOp) -> bool {
    post_op.is_in(case) && verify(case, &post_op.dropped_from(case), &Target::host(Cpu::new())).is_err()
}

/// Makes `call` on the data of `case`, and compares the result with what `case` should give. Returns the plan.
fn verify(case: &Case, call: &Case, target: &Target) -> Result<String, String> {
    fn plain<T: Element, O: OutputOf<T>>(case: &Case, call: &Case, target: &Target) -> Result<String, String> {
        verify_as::<T, O>(case, |buffers| with_holder!(target, |holder| call.run(holder, buffers)))
    }
    fn scaled<O: OutputOf<f32>>(case: &Case, call: &Case, target: &Target) -> Result<String, String> {
        verify_as::<f32, O>(case, |buffers| with_holder!(target, |holder| call.run_scaled(holder, buffers)))
    }
    fn linear<T: OutputOf<f32>, O: OutputOf<T>>(case: &Case, call: &Case, target: &Target) -> Result<String, String> {
        verify_as::<T, O>(case, |buffers| with_holder!(target, |holder| call.run_linear(holder, buffers)))
    }
    use ElementType::{Bf16, F16, F32};
    match case.types {
        types if case.weights.is_some() => match types {
            [F16, F16] => linear::<f16, f16>(case, call, target),
            [F16, _] => linear::<f16, f32>(case, call, target),
            [Bf16, Bf16] => linear::<bf16, bf16>(case, call, target),
            [Bf16, _] => linear::<bf16, f32>(case, call, target),
            [_, F32] => linear::<f32, f32>(case, call, target),
            [_, F16] => linear::<f32, f16>(case, call, target),
            _ => linear::<f32, bf16>(case, call, target),
        },
        [input, output] if !input.is_quantized() => with_types!(input, output, plain(case, call, target)),
        [_, F16] => scaled::<f16>(case, call, target),
        [_, Bf16] => scaled::<bf16>(case, call, target),
        _ => scaled::<f32>(case, call, target),
    }
}

/// A buffer with `background` between the elements, and the elements' values as the view shows them.
// Copies of it at each use would lengthen the build.
#[inline(never)]
pub(crate) fn fill<T: Element>(
    placed: &Placed,
    entries: usize,
    background: c64,
    next: &mut dyn FnMut(usize) -> c64,
) -> (Vec<T>, Vec<c64>) {
    let mut buffer = vec![from_c64::<T>(background); placed.len];
    placed.indices(entries).enumerate().for_each(|(i, index)| buffer[index] = from_c64(next(placed.entry_of(i))));
    let values = placed.indices(entries).map(|index| to_c64(buffer[index]).conjugate_if(placed.conjugate)).collect();
    (buffer, values)
}

/// Whether `found` may stand at that entry, row and column. Where the sums are exact, so is their stochastic rounding.
/// Otherwise they may have the errors of `depth` terms.
fn is_right<O: Element>(case: &Case, found: O, expected: Expected, place: [usize; 3], depth: usize) -> bool {
    let is_exact = case.data == Data::Integers
        && matches!(case.fused.activation, None | Some(Activation::Relu))
        && case.routing.gate.is_none();
    match case.fused.rounding {
        // A gate's product can overflow.
        _ if to_c64(found).re.is_infinite() && !is_exact => found == from_c64(expected.value * 1.01),
        Rounding::Stochastic { seed } if O::ELEMENT_TYPE.is_half() && is_exact => {
            let counter = RngCounter::new(seed).skip(place.map(|index| index as u64)).first;
            let rounded = round_stochastically(expected.value.re as f32, O::ELEMENT_TYPE, counter);
            found == from_c64(f64::from(rounded).into())
        }
        Rounding::Stochastic { .. } if O::ELEMENT_TYPE.is_half() => {
            expected.admits_within(to_c64(found), O::ELEMENT_TYPE, depth, 1.0)
        }
        _ if is_exact => found == from_c64(expected.value),
        _ => expected.admits(to_c64(found), O::ELEMENT_TYPE, depth),
    }
}

fn verify_as<T: Element, O: OutputOf<T>>(
    case: &Case,
    run: impl FnOnce(Buffers<'_, T, O>) -> Result<Plan, Error>,
) -> Result<String, String> {
    let entries: usize = case.batch.iter().product();
    let (placed, lists) = (case.placed(), case.lists());
    let mut rng = SmallRng::seed_from_u64(case.seed);
    let mut part = |operand: usize| match case.data {
        Data::Integers => f64::from(rng.random_range(-3..=3)),
        Data::Random if operand < 2 && case.types[0].is_quantized() => {
            quantized(case.input_types()[operand], rng.random_range(-1.0..1.0))
        }
        // An odd last bit is never a tie, which GPUs break in different ways.
        Data::Random if case.precision == Precision::Tf32 => {
            f32::from_bits(rng.random_range(-1.0..1.0f32).to_bits() | 1).into()
        }
        Data::Random => rng.random_range(-1.0..1.0),
    };
    // An operand whose scalar is zero must not be read, so it holds NaN.
    let scalars: [_; Case::SCALAR_PERIOD] = std::array::from_fn(|entry| case.operand_scalars(entry));
    let is_unread = |operand: usize, entry: usize| scalars[entry % scalars.len()][operand] == c64::ZERO;
    let is_idle = |entry: usize| case.routing.groups.is_some() && lists.rows_in(entry, case.m).is_empty();
    let is_never_read =
        [0, 1, 2, 3, 4].map(|operand| (0..entries.min(scalars.len())).all(|entry| is_unread(operand, entry)));
    let is_own =
        [0, 1, 2, 3, 4].map(|operand| placed[operand].keeps_entries_apart && case.entries_of(operand) == entries);
    let mut value = |operand: usize, entry: usize| {
        if is_never_read[operand] || (is_own[operand] && (is_unread(operand, entry) || is_idle(entry))) {
            POISON
        } else {
            c64::new(part(operand), part(operand))
        }
    };
    let (a, mut a_values) = fill::<T>(&placed[0], case.entries_of(0), POISON, &mut |entry| value(0, entry));
    let (b, mut b_values) = fill::<T>(&placed[1], case.entries_of(1), POISON, &mut |entry| value(1, entry));
    let (mut c, old_values) = fill::<O>(&placed[2], case.entries_of(2), GUARD, &mut |entry| value(2, entry));
    let (addend, addend_values) = fill::<O>(&placed[3], case.entries_of(3), POISON, &mut |entry| value(3, entry));
    let (bias, bias_values) = fill::<O>(&placed[4], case.entries_of(4), POISON, &mut |entry| value(4, entry));

    let scales = &[case.scale(0, &mut a_values), case.scale(1, &mut b_values)];

    let weights = case.sample_weights(&mut b_values);
    // A NaN in a row that must stay as it is would hide one that is written there.
    let [.., [m, n]] = case.shapes();
    let mut is_written = vec![case.routing.is_invalid; m];
    for row in (0..entries).flat_map(|entry| lists.rows_in(entry, case.m)).take_while(|_| !case.routing.is_invalid) {
        is_written[lists.route(row)[1]] = true;
    }
    for (position, index) in placed[2].indices(case.entries_of(2)).enumerate() {
        if !is_written[position / n % m] || !case.counts(position / n % m, position % n) {
            c[index] = from_c64(GUARD);
        }
    }
    let buffers = Buffers {
        placed: &placed,
        inputs: [&a, &b],
        scales,
        weights: weights.as_ref(),
        c: &mut c,
        fused: [&addend, &bias],
    };
    let plan = run(buffers).map_err(|error| error.to_string())?.to_string();

    // Hopper's FP8 sums err by up to 2⁻¹⁰ of the terms' magnitudes, as so many terms could in `f32`.
    let depth = if plan.contains("hopper_byte") && plan.contains("f8e") { 1 << 24 } else { case.k };
    if let Some((_, rest)) = plan.split_once("X rounded to 8 bits in blocks of ") {
        let len = rest.split(',').next().and_then(|len| len.parse().ok()).filter(|_| case.precision == Precision::Int8);
        let len = len.ok_or_else(|| format!("rounding X was not permitted: {plan}"))?;
        a_values.chunks_mut(case.k).flat_map(|row| row.chunks_mut(len)).for_each(oracle::round_to_int8);
    }
    // Matrix units and scratch get weights in X's type. The CPU chooses its unit for each piece of a routed product.
    let in_type = |values: &[c64]| Vec::from_iter(values.iter().map(|&value| to_c64(from_c64::<T>(value))));
    if ["hopper_weights", "hmma_weights", "unpack_weights", "weights rounded"].iter().any(|words| plan.contains(words))
    {
        b_values = in_type(&b_values);
    }
    let has_pieces = ["for each group", "through buffers"].iter().any(|words| plan.contains(words));
    let other_b = (has_pieces && weights.is_some() && T::ELEMENT_TYPE == ElementType::Bf16).then(|| in_type(&b_values));
    let guard = from_c64::<O>(GUARD);
    let rounds = plan.contains("TF32");
    if rounds && (case.precision, T::ELEMENT_TYPE) != (Precision::Tf32, ElementType::F32) {
        return Err(format!("TF32 was not permitted: {plan}"));
    }
    let [a_values, b_values] =
        [a_values, b_values].map(|values| if rounds { oracle::in_tf32(&values) } else { values });
    let mut values = [a_values, b_values, old_values, addend_values, bias_values];
    let mut expected = (!case.routing.is_invalid).then(|| oracle::expected(case, &values).into_iter());
    let others = other_b.map(|b| {
        values[1] = b;
        oracle::expected(case, &values)
    });
    for (position, index) in placed[2].indices(case.entries_of(2)).enumerate() {
        let found = std::mem::replace(&mut c[index], guard);
        let Some(expected) = expected.as_mut().and_then(Iterator::next) else { continue };
        let place @ [entry, row, col] = [position / n / m, position / n % m, position % n];
        let admits = |expected| is_right(case, found, expected, place, depth);
        if !expected.map_or(found == guard, admits)
            && !others.as_ref().and_then(|all| all[position]).is_some_and(admits)
        {
            let wanted = expected.map_or(GUARD, |expected| expected.value);
            return Err(format!("entry {entry} has {found:?} at ({row}, {col}), not {wanted}, after: {plan}"));
        }
    }
    match c.iter().position(|element| *element != guard) {
        Some(index) => Err(format!("index {index} is outside C but became {:?}, after: {plan}", c[index])),
        None => Ok(plan),
    }
}
