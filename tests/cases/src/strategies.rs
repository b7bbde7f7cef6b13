//! Random cases.

use oxgemm::{Activation, Gate, Precision, Rounding, Triangle, c64};
use oxgemm_core::ElementType;
use oxgemm_core::epilogue::ACTIVATIONS;
use oxgemm_core::problem::Triangular;
use oxgemm_core::weights::Format;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use crate::{
    Batching, Bias, Case, Data, Fused, Given, GroupList, Linear, Operation, Pitch, Placement, QuantizeCase, Routing,
    Scaling, Spread, TriangularCase,
};

/// How inputs may lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inputs {
    /// With any strides.
    Anything,
    /// With contiguous rows or columns, at any address.
    InLines,
    /// As TMA can read them.
    Aligned,
    /// Mostly with no gaps at all, and C too.
    Dense,
}

/// What to draw cases from.
#[derive(Clone, Debug)]
pub struct Space {
    /// The builders.
    pub operations: Vec<Operation>,
    /// The inputs' types. C's is any that they allow.
    pub inputs: Vec<ElementType>,
    /// The largest m, n and k.
    pub most: [usize; 3],
    /// The largest count of the innermost batch axis.
    pub most_entries: usize,
    /// Added to every k.
    pub least_depth: usize,
    /// How the inputs may lie.
    pub inputs_are: Inputs,
    /// Whether sizes and alpha may be zero.
    pub degenerate: bool,
    /// What products permit.
    pub precision: Precision,
    /// The lengths along k that the blocks of 8-bit inputs may have.
    pub block_depths: Vec<usize>,
    /// The formats of the weights, if the products are linear layers, and whether a GPU must have those in tiles.
    pub formats: Vec<Format>,
    #[allow(missing_docs)]
    pub has_tiles: bool,
}

impl Space {
    /// Products of every type and layout.
    pub fn gemm() -> Self {
        let inputs = ElementType::ALL.to_vec();
        Self {
            operations: vec![Operation::Gemm],
            inputs,
            most: [270, 270, 280],
            most_entries: 3,
            least_depth: 0,
            inputs_are: Inputs::Anything,
            degenerate: true,
            precision: Precision::Full,
            block_depths: vec![usize::MAX, usize::MAX, usize::MAX, 128, 128, 256, 64, 32, 7, 1],
            formats: Vec::new(),
            has_tiles: false,
        }
    }

    /// Products of 8-bit inputs, of every type and layout, with any blocks.
    pub fn scaled() -> Self {
        Self { inputs: ElementType::QUANTIZED.to_vec(), most: [270, 270, 400], ..Self::gemm() }
    }

    /// Linear layers, with weights in every format.
    pub fn linear() -> Self {
        let inputs = vec![ElementType::F16, ElementType::Bf16, ElementType::F32];
        Self { inputs, formats: Format::ALL.to_vec(), most: [150, 150, 600], ..Self::gemm() }
    }

    /// Sums of every form, type and layout.
    pub fn geam() -> Self {
        let operations = vec![Operation::Geam, Operation::Geam, Operation::Update, Operation::Scale];
        Self { operations, most: [200, 300, 1], ..Self::gemm() }
    }

    /// The same calls on large batches of tiny matrices.
    pub fn tiny(self) -> Self {
        Self { most: [33, 33, self.most[2].min(33)], most_entries: 150, inputs_are: Inputs::Dense, ..self }
    }

    /// The same calls with one long side, `long`, and the others short.
    pub fn thin(self, long: usize) -> Self {
        let mut most = [9, 9, self.most[2].min(9)];
        most[long] = 5000;
        Self { most, inputs_are: Inputs::Dense, ..self }
    }

    /// The cases.
    pub fn cases(self) -> impl Strategy<Value = Case> {
        let is_scaled = self.inputs.iter().any(|input| input.is_quantized());
        let scaling = if is_scaled { scaling(self.block_depths).boxed() } else { Just(Scaling::PER_ROW).boxed() };
        let types = select(self.inputs).prop_flat_map(|input| {
            if input.is_quantized() {
                return select(
                    [ElementType::F16, ElementType::Bf16, ElementType::F32].map(|output| [input, output]).to_vec(),
                );
            }
            // The input's own type comes up most.
            let outputs = ElementType::ALL.into_iter().filter(|&output| input.may_output(output)).chain([input; 2]);
            select(outputs.map(|output| [input, output]).collect::<Vec<_>>())
        });
        let sizes = self.most.map(|most| size(most, self.degenerate));
        let count = |most: usize| prop_oneof![30 => 1..=most, u32::from(self.degenerate) => Just(0)];
        let counts = [count(self.most_entries), count(3), prop_oneof![1 => 1..=2usize, 1 => Just(1)]];
        let batch = prop_oneof![3 => Just([1; 3]), self.most_entries as u32 - 1 => counts];
        let input = || match self.inputs_are {
            Inputs::Anything => placement(true).boxed(),
            Inputs::InLines => placement(true)
                .prop_filter("has gaps", |at| at.step == 1 && at.batching != Batching::Interleaved)
                .boxed(),
            Inputs::Aligned => aligned(true).boxed(),
            Inputs::Dense => mostly_dense(true).boxed(),
        };
        let output =
            if self.inputs_are == Inputs::Dense { mostly_dense(false).boxed() } else { placement(false).boxed() };
        let are_along_k = is_scaled && self.inputs_are == Inputs::Aligned;
        let placements = (input(), input(), output)
            .prop_map(move |(a, b, c)| if are_along_k { (along_k(a, false), along_k(b, true), c) } else { (a, b, c) });
        let given = [(); 2]
            .map(|()| prop_oneof![4 => Just(Given::Plain), 1 => Just(Given::Stored), 2 => Just(Given::PerEntry)]);
        let alpha = prop_oneof![8 => scalar(), u32::from(self.degenerate) => Just(c64::ZERO)];
        let beta = prop_oneof![scalar(), Just(c64::ZERO)];
        let data = select(vec![Data::Integers, Data::Random]);
        let (weights, has_tiles) = ((!self.formats.is_empty()).then(|| weights(self.formats)), self.has_tiles);
        let plain =
            (select(self.operations), types, sizes, batch, placements, alpha, beta, given, data, any::<u64>(), scaling)
                .prop_map(
                    move |(operation, types, [m, n, k], batch, placements, alpha, beta, given, data, seed, scaling)| {
                        Case {
                            operation,
                            types,
                            m,
                            n,
                            k: k + self.least_depth,
                            batch,
                            placements: placements.into(),
                            alpha,
                            beta,
                            given,
                            precision: self.precision,
                            fused: Fused::default(),
                            routing: Routing::default(),
                            triangle: None,
                            scaling,
                            weights: None,
                            data,
                            seed,
                        }
                    },
                );
        let Some(weights) = weights else { return plain.boxed() };
        (plain, weights)
            .prop_map(
                move |(case, weights)| if has_tiles { in_tiles(case, weights) } else { case.with_weights(weights) },
            )
            .boxed()
    }

    /// The cases, each with any of the fused settings.
    pub fn fused_cases(self) -> impl Strategy<Value = Case> {
        let bias = option::of((select(vec![Bias::Row, Bias::Column]), placement(true)));
        let rounding =
            prop_oneof![Just(Rounding::Nearest), any::<u64>().prop_map(|seed| Rounding::Stochastic { seed })];
        (self.cases(), option::of(placement(true)), bias, option::of(select(plain_activations())), rounding).prop_map(
            |(case, addend, bias, activation, rounding)| with(case, Fused { addend, bias, activation, rounding }),
        )
    }

    /// The cases, each with any lists, any gate, and any of the fused settings.
    pub fn routed_cases(self) -> impl Strategy<Value = Case> {
        let gate = option::of(select(vec![Gate::Halves, Gate::Interleaved]));
        (self.fused_cases(), [option::weighted(0.7, Just(())), option::of(Just(())), option::of(Just(()))], gate)
            .prop_flat_map(|(mut case, [groups, gather, scatter], gate)| {
                if gate.is_some() && case.seed.is_multiple_of(3) && case.fused.activation.is_some() {
                    case.fused.activation = Some(Activation::SwigluClamped);
                }
                routed(case, [groups, gather, scatter].map(|list| list.is_some()), gate)
            })
    }

    /// The cases with these `types` and the settings of `like`, placed in any way.
    ///
    /// A GPU compiles a kernel for each combination, so this keeps to one: beta is zero just where there is no addend, and
    /// the bias goes the same way through C's memory.
    pub fn cases_like(self, types: [ElementType; 2], like: Fused) -> impl Strategy<Value = Case> {
        (self.cases(), placement(true), placement(true)).prop_map(move |(case, addend, bias)| {
            let is_transposed = case.placements[2].column_major;
            let shape = |shape: Bias| if (shape == Bias::Row) == is_transposed { Bias::Column } else { Bias::Row };
            let (addend, bias) = (like.addend.map(|_| addend), like.bias.map(|(own, _)| (shape(own), bias)));
            let (beta, given) = match addend {
                Some(_) => (if case.beta == c64::ZERO { c64::ONE } else { case.beta }, case.given),
                None => (c64::ZERO, [case.given[0], Given::Plain]),
            };
            with(Case { types, beta, given, ..case }, Fused { addend, bias, ..like })
        })
    }
}

/// The activations that need no gate.
pub fn plain_activations() -> Vec<Activation> {
    ACTIVATIONS.into_iter().filter(|&activation| activation != Activation::SwigluClamped).collect()
}

/// `case` with any `gate`, and with or without groups, a gather and a scatter, whatever those hold.
pub fn routed(case: Case, [groups, gathers, scatters]: [bool; 3], gate: Option<Gate>) -> impl Strategy<Value = Case> {
    let spread = select(vec![Spread::Random, Spread::Random, Spread::Short, Spread::Skewed]);
    (spread, 1..=case.m + 9, select(vec![0, 0, 1, 20])).prop_map(move |(spread, rows, spare)| {
        let (groups, gathers_from, spare_rows) =
            (groups.then_some(spread), gathers.then_some(rows), scatters.then_some(spare));
        case.clone().routed(Routing { groups, gathers_from, spare_rows, gate, is_invalid: false })
    })
}

/// Some `cases`, each on either triangle.
pub fn on_triangles(cases: impl Strategy<Value = Case>) -> impl Strategy<Value = Case> {
    (cases, select(vec![Triangle::Lower, Triangle::Upper])).prop_map(|(case, triangle)| case.on(triangle))
}

/// Calls of `Trsm` and `Trmm` on a B of at `most` so many rows and columns, with any types and strides.
pub fn triangular_cases(most: [usize; 2]) -> impl Strategy<Value = TriangularCase> {
    let batch = prop_oneof![3 => Just([1; 3]), 1 => [0..=3usize, 1..=2, 1..=1]];
    // Each element of A needs a place of its own, since some hold NaN.
    let of_a = (placement(false), any::<[bool; 2]>()).prop_map(|(own, [conjugate, is_shared])| Placement {
        conjugate,
        batching: if is_shared { Batching::Shared } else { own.batching },
        ..own
    });
    let (alpha, data) = (prop_oneof![12 => scalar(), 1 => Just(c64::ZERO)], select(vec![Data::Integers, Data::Random]));
    let kind = (any::<bool>(), select(vec![Triangle::Lower, Triangle::Upper]), any::<bool>())
        .prop_map(|(solves, triangle, has_unit_diagonal)| Triangular { solves, triangle, has_unit_diagonal });
    let (element, shape) = (select(&ElementType::ALL[2..]), most.map(|most| size(most, true)));
    (kind, element, shape, batch, (of_a, placement(false)), alpha, data, any::<u64>()).prop_map(
        |(kind, element, shape, batch, placements, alpha, data, seed)| TriangularCase {
            kind,
            element,
            shape,
            batch,
            placements: placements.into(),
            alpha,
            data,
            seed,
        },
    )
}

/// Calls of `Quantize` on matrices of at `most` so many rows and columns, with any types, blocks and strides.
pub fn quantize_cases(most: [usize; 2]) -> impl Strategy<Value = QuantizeCase> {
    let types =
        (select(vec![ElementType::F16, ElementType::Bf16, ElementType::F32]), select(&ElementType::QUANTIZED[..]));
    let block = [(); 2].map(|()| select(vec![1, 1, 3, 8, 32, 100, 128, 128, 600, usize::MAX, usize::MAX]));
    let batch = prop_oneof![3 => Just([1; 3]), 1 => [1..=2usize, 1..=3, 1..=1]];
    let placements = prop_oneof![
        (placement(true), placement(false), placement(false)),
        (aligned(true), aligned(false), placement(false)),
        Just((Placement::DENSE, Placement::DENSE, Placement::DENSE)),
    ];
    (types, most.map(|most| size(most, true)), block, batch, placements, any::<u64>()).prop_map(
        |(types, shape, block, batch, placements, seed)| QuantizeCase {
            types: types.into(),
            shape,
            block,
            batch,
            placements: placements.into(),
            seed,
        },
    )
}

/// Weights in one of these `formats`, with any blocks and groups.
pub fn weights(formats: Vec<Format>) -> impl Strategy<Value = Linear> {
    let block = [select(vec![1, 1, 5, 128]), select(vec![128, 128, 256, 64, 32, 16, 8])];
    let list = select(vec![GroupList::None, GroupList::Shuffled, GroupList::Shuffled, GroupList::Uneven]);
    (select(formats), block, list).prop_map(|(format, block, list)| Linear { format, block, list })
}

/// `case` with the nearest `weights` that the tensor cores can take: they need little padding, and at most one order.
fn in_tiles(case: Case, Linear { format, block: [rows, cols], list }: Linear) -> Case {
    let list = if list == GroupList::Shuffled && case.batch == [1; 3] { list } else { GroupList::None };
    let (n, k) = (
        if case.n < 80 { case.n.next_multiple_of(8) } else { case.n },
        if case.k < 1024 { case.k.next_multiple_of(128) } else { case.k },
    );
    Case { n, k, ..case }.with_weights(Linear { format, block: [rows, cols.max(32)], list })
}

/// Blocks whose lengths along k are among these `depths`.
fn scaling(depths: Vec<usize>) -> impl Strategy<Value = Scaling> {
    let (across, depth) = (|| select(vec![1, 1, 5, 128, 256, usize::MAX]), || select(depths.clone()));
    let depths = prop_oneof![3 => depth().prop_map(|depth| [depth; 2]), 1 => [depth(), depth()]];
    (depths, [across(), across()], [placement(true), placement(true)], any::<bool>()).prop_map(
        |(depths, across, placements, mixes_types)| Scaling {
            blocks: [[across[0], depths[0]], [depths[1], across[1]]],
            placements,
            mixes_types,
        },
    )
}

/// An [`aligned`] placement as the tensor cores take 8-bit inputs.
fn along_k(placement: Placement, is_b: bool) -> Placement {
    Placement { column_major: is_b, pitch: Pitch::AlignedBytes, margin: 2 * placement.margin, ..placement }
}

/// `case` with those of the `fused` settings that it can take.
fn with(case: Case, mut fused: Fused) -> Case {
    if case.operation != Operation::Gemm {
        fused = Fused { rounding: fused.rounding, ..Fused::default() };
    }
    fused.activation = fused.activation.filter(|_| !case.types[0].is_complex());
    // Sums of integers stay exact, but no longer fit in 16 bits.
    let scale = if fused.rounding == Rounding::Nearest { 1.0 } else { 513.0 / 512.0 };
    Case { fused, alpha: case.alpha * scale, beta: case.beta * scale, ..case }
}

/// A length: tiny, a multiple of 8, next to a tile's edge, or anything.
fn size(most: usize, may_be_zero: bool) -> impl Strategy<Value = usize> {
    let near_edge = (1..=most.div_ceil(32), 0..3usize).prop_map(|(tiles, past)| tiles * 32 - 1 + past);
    let eights = (1..=most.div_ceil(8)).prop_map(|eights| eights * 8);
    prop_oneof![8 => 1..=9usize, 12 => eights, 6 => near_edge, 6 => 1..=most, u32::from(may_be_zero) => Just(0)]
        .prop_map(move |size| size.min(most))
}

/// A scalar that keeps integer data exact, and whose real part is not zero.
fn scalar() -> impl Strategy<Value = c64> {
    select(vec![c64::ONE, c64::ONE, c64::new(-1.0, 0.0), c64::new(0.5, 0.0), c64::new(2.0, -1.0), c64::new(-3.0, 2.0)])
}

fn batching(is_input: bool, more: &[Batching]) -> impl Strategy<Value = Batching> + use<> {
    let for_inputs: &[_] = if is_input { &[Batching::Grouped, Batching::Shared] } else { &[] };
    select(
        [
            &[
                Batching::Flat,
                Batching::Flat,
                Batching::Backward,
                Batching::Axes,
                Batching::Listed,
                Batching::Views,
                Batching::Pointers,
            ],
            for_inputs,
            more,
        ]
        .concat(),
    )
}

/// Contiguous lines that start on 16 bytes.
fn aligned(is_input: bool) -> impl Strategy<Value = Placement> {
    let pitch = prop_oneof![12 => Just(Pitch::Aligned), u32::from(is_input) => Just(Pitch::Fixed(8))];
    (any::<bool>(), pitch, batching(is_input, &[]), select(vec![0, 8, 64]), any::<bool>()).prop_map(
        move |(column_major, pitch, batching, margin, conjugate)| Placement {
            column_major,
            pitch,
            batching,
            margin,
            conjugate: conjugate && is_input,
            ..Placement::DENSE
        },
    )
}

fn mostly_dense(is_input: bool) -> impl Strategy<Value = Placement> {
    let dense = (aligned(is_input), prop::bool::weighted(0.7)).prop_map(|(base, is_flat)| Placement {
        pitch: Pitch::Padded(0),
        batching: if is_flat { Batching::Flat } else { base.batching },
        ..base
    });
    prop_oneof![3 => dense, 1 => placement(is_input)]
}

fn placement(is_input: bool) -> impl Strategy<Value = Placement> {
    let step = prop_oneof![10 => Just(1), 4 => select(vec![-1, 2, -3]), u32::from(is_input) => Just(0)];
    let pitch = prop_oneof![
        4 => Just(Pitch::Padded(0)),
        4 => (1..6usize).prop_map(Pitch::Padded),
        2 => Just(Pitch::Aligned),
        u32::from(is_input) => (0..3usize).prop_map(Pitch::Fixed),
    ];
    let any_way = (
        aligned(is_input),
        step,
        pitch,
        prop::bool::weighted(0.2),
        batching(is_input, &[Batching::Interleaved]),
        0..20usize,
    )
        .prop_map(|(base, step, pitch, backward, batching, margin)| Placement {
            step,
            pitch,
            backward,
            batching,
            margin,
            ..base
        });
    prop_oneof![aligned(is_input), any_way]
}
