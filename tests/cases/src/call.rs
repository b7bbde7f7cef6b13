//! Makes a case's call.

use oxgemm::{Element, Error, Geam, Gemm, MatMut, MatRef, OutputOf, Plan, Quantized, Scaled, f8e4m3, f8e5m2};
use oxgemm_core::{ElementType, Scalar};

use crate::placement::Placed;
use crate::routing::place_list;
use crate::scaling::Scales;
use crate::views::{Held, Holder};
use crate::weights::Samples;
use crate::{Case, Given, Operation};

/// The buffers of a call, and where A, B, C, the addend and the bias lie in theirs.
pub struct Buffers<'a, T, O> {
    pub placed: &'a [Placed; 5],
    /// For 8-bit inputs, their values as `f32`.
    pub inputs: [&'a [T]; 2],
    pub scales: &'a [Scales; 2],
    pub weights: Option<&'a Samples>,
    pub c: &'a mut [O],
    pub fused: [&'a [O]; 2],
}

/// Gives `$builder` the settings that products and sums share, runs it, and gives its plan.
macro_rules! plan_and_run {
    ($case:ident, $holder:ident, $scalar:ty, $builder:expr) => {{
        let [alphas, betas] = $case.stored::<$scalar>();
        let ((alphas, _), (betas, _)) = ($holder.upload(&alphas)?, $holder.upload(&betas)?);
        let builder = $builder.beta(Scalar::from_c64($case.beta)).rounding($case.fused.rounding);
        let builder = if $case.given[1] == Given::Plain { builder } else { builder.betas(&betas) };
        let is_plain = $case.given[0] == Given::Plain || $case.operation == Operation::Scale;
        let builder = if is_plain { builder } else { builder.alphas(&alphas) };
        let plan = builder.plan($holder.device())?;
        builder.run($holder.device()).map(|()| plan)
    }};
}

/// Has `write` make its call on the view of C, and copies that back.
fn with_c<O: Element, H: Holder>(
    holder: &H,
    placed: &Placed,
    c: &mut [O],
    write: impl FnOnce(MatMut<'_, O, H::Memory>) -> Result<Plan, Error>,
) -> Result<Plan, Error> {
    let mut held = Held::new(holder, placed, c)?;
    let plan = write(held.view_mut(&mut Vec::new())?)?;
    held.read(c).map(|()| plan)
}

impl Case {
    fn run_product<T: Element, O: OutputOf<T>, H: Holder>(
        &self,
        holder: &H,
        gemm: Gemm<'_, T, O, H::Memory>,
        placed: &[Placed; 5],
        [addend, bias]: [&[O]; 2],
    ) -> Result<Plan, Error> {
        let (addend, bias) = (Held::new(holder, &placed[3], addend)?, Held::new(holder, &placed[4], bias)?);
        let [mut addends, mut biases] = [Vec::new(), Vec::new()];
        let mut lists = Vec::new();
        let settings = [Gemm::groups, Gemm::gather, Gemm::scatter];
        for ((list, setting), seed) in
            self.lists().0.into_iter().zip(settings).zip([0, 2, 4].map(|bits| self.seed >> bits))
        {
            let Some((buffer, layout)) = list.map(|list| place_list(&list, seed)) else { continue };
            lists.push((holder.upload(&buffer)?.0, layout, setting));
        }
        let mut gemm = self.routing.gate.into_iter().fold(gemm, Gemm::gated);
        gemm = self.triangle.into_iter().fold(gemm, Gemm::triangle);
        for (buffer, layout, setting) in &lists {
            gemm = setting(gemm, MatRef::new(buffer, *layout)?);
        }
        gemm = gemm.alpha(Scalar::from_c64(self.alpha)).precision(self.precision);
        gemm = if self.fused.addend.is_some() { gemm.addend(addend.view(&mut addends)?) } else { gemm };
        gemm = if self.fused.bias.is_some() { gemm.bias(bias.view(&mut biases)?) } else { gemm };
        plan_and_run!(self, holder, T::Scalar, self.fused.activation.into_iter().fold(gemm, Gemm::activation))
    }

    /// Makes the call, and returns its plan.
    pub(crate) fn run<T: Element, O: OutputOf<T>, H: Holder>(
        &self,
        holder: &H,
        Buffers { placed, inputs: [a, b], c, fused, .. }: Buffers<'_, T, O>,
    ) -> Result<Plan, Error> {
        let (a, b) = (Held::new(holder, &placed[0], a)?, Held::new(holder, &placed[1], b)?);
        let [mut a_members, mut b_members] = [Vec::new(), Vec::new()];
        let (a, b, alpha) = (a.view(&mut a_members)?, b.view(&mut b_members)?, Scalar::from_c64(self.alpha));
        with_c(holder, &placed[2], c, |c| match self.operation {
            Operation::Gemm => self.run_product(holder, Gemm::new(a, b, c), placed, fused),
            Operation::Geam => plan_and_run!(self, holder, T::Scalar, Geam::new(a, b, c).alpha(alpha)),
            Operation::Update => plan_and_run!(self, holder, T::Scalar, Geam::update(a, c).alpha(alpha)),
            Operation::Scale => plan_and_run!(self, holder, T::Scalar, Geam::scale(c)),
        })
    }

    /// The same for a linear layer.
    pub(crate) fn run_linear<T: OutputOf<f32>, O: OutputOf<T>, H: Holder>(
        &self,
        holder: &H,
        Buffers { placed, inputs: [x, _], weights, c, fused, .. }: Buffers<'_, T, O>,
    ) -> Result<Plan, Error> {
        let (x, mut members) = (Held::new(holder, &placed[0], x)?, Vec::new());
        let (x, weights) = (x.view(&mut members)?, weights.expect("it has some").pack(|source| holder.pack(source))?);
        with_c(holder, &placed[2], c, |c| self.run_product(holder, Gemm::linear(x, &weights, c), placed, fused))
    }

    /// The same for 8-bit inputs.
    pub(crate) fn run_scaled<O: OutputOf<f32>, H: Holder>(
        &self,
        holder: &H,
        buffers: Buffers<'_, f32, O>,
    ) -> Result<Plan, Error> {
        use ElementType::{F8E4M3, F8E5M2};
        // Where the others hold NaN, `i8` has a value that no case draws.
        let as_i8 = |value: f32| if value.is_nan() { i8::MIN } else { value as i8 };
        match self.input_types() {
            [F8E4M3, F8E4M3] => self.run_quantized(holder, buffers, (f8e4m3::from_f32, f8e4m3::from_f32)),
            [F8E4M3, F8E5M2] => self.run_quantized(holder, buffers, (f8e4m3::from_f32, f8e5m2::from_f32)),
            [F8E5M2, F8E4M3] => self.run_quantized(holder, buffers, (f8e5m2::from_f32, f8e4m3::from_f32)),
            [F8E5M2, F8E5M2] => self.run_quantized(holder, buffers, (f8e5m2::from_f32, f8e5m2::from_f32)),
            _ => self.run_quantized::<i8, i8, O, H>(holder, buffers, (as_i8, as_i8)),
        }
    }

    fn run_quantized<A: Quantized, B: Quantized, O: OutputOf<f32>, H: Holder>(
        &self,
        holder: &H,
        Buffers { placed, inputs: [a, b], scales: [of_a, of_b], c, fused, .. }: Buffers<'_, f32, O>,
        (to_a, to_b): (impl Fn(f32) -> A, impl Fn(f32) -> B),
    ) -> Result<Plan, Error> {
        let a = Held::new(holder, &placed[0], &Vec::from_iter(a.iter().map(|&value| to_a(value))))?;
        let b = Held::new(holder, &placed[1], &Vec::from_iter(b.iter().map(|&value| to_b(value))))?;
        let (of_a, of_b) =
            (Held::new(holder, &of_a.placed, &of_a.buffer)?, Held::new(holder, &of_b.placed, &of_b.buffer)?);
        let mut members = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let a = Scaled::new(a.view(&mut members.0)?, of_a.view(&mut members.1)?, self.scaling.blocks[0])?;
        let b = Scaled::new(b.view(&mut members.2)?, of_b.view(&mut members.3)?, self.scaling.blocks[1])?;
        with_c(holder, &placed[2], c, |c| self.run_product(holder, Gemm::scaled(a, b, c), placed, fused))
    }
}
