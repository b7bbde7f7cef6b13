//! The settings that builders share.

use oxgemm_core::epilogue::{Activation, Gate, PostOps, RngCounter};
use oxgemm_core::problem::{InputRounding, Operation, Triangle};

use crate::error::{Error, require};
use crate::lower::check::Request;
use crate::lower::scalar::ScalarSetting;
use crate::view::erased::View;

/// How many bits of its inputs a product must keep. See [`Gemm::precision`](crate::Gemm::precision).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// All of them.
    #[default]
    Full,
    /// `f32` inputs may be rounded to TF32, which keeps 10 of their 23 bits of mantissa. Accumulators stay in `f32`.
    ///
    /// This only permits. It changes nothing for other types, on the CPU, on a GPU with no kernel for it, or where the
    /// full precision is quicker. A [`Plan`](crate::Plan) shows whether it is used.
    Tf32,
    /// [`Gemm::linear`](crate::Gemm::linear) may round X to 8 bits, as llama.cpp does. Each block of 16 to 128 neighbours in a
    /// row gets a scale of its own, so an element is off by at most 1/254 of its block's largest. A block with a NaN or an
    /// infinity makes its row of C not finite.
    ///
    /// This only permits. It changes nothing for other products, for weights that are not integers, or on a GPU.
    /// A [`Plan`](crate::Plan) shows whether it is used.
    Int8,
    /// `f32`, `f64` and complex products may be split up for narrower tensor cores, which can pass the GPU's peak for their own type.
    ///
    /// Whatever the inputs, and barring underflow, each element's error is then at most `4·√k·eps` times that of `|A|·|B|`. Where the
    /// data could break that, the GPU finds so and computes natively, with no wait on the host.
    ///
    /// This only permits. It changes nothing for other types, on the CPU, with lists of rows or a gate, or where the native
    /// product is quicker. A [`Plan`](crate::Plan) shows whether it is used.
    Emulated,
}

impl Precision {
    pub(crate) fn permits(self) -> InputRounding {
        match self {
            Self::Full => InputRounding::None,
            Self::Tf32 => InputRounding::Tf32,
            Self::Int8 => InputRounding::Int8,
            Self::Emulated => InputRounding::Pieces,
        }
    }
}

/// How results are rounded to an `f16` or `bf16` C. Other types keep all the bits of their accumulators, and ignore it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rounding {
    /// To the nearest number, and to the even one in a tie.
    #[default]
    Nearest,
    /// To one of the two numbers around the result, each the likelier the nearer it is. So the mean error is zero, and
    /// updates too small for C's type still add up.
    ///
    /// A result that the type holds exactly, an infinity and a NaN stay as they are. Past the type's largest number,
    /// the upper neighbour is infinity.
    ///
    /// The choice depends on the seed and on the element's entry, row and column alone. So the CPU and the GPU make the
    /// same bits of the same accumulators. Give each call a new seed, or its errors repeat. For a call in a graph, that
    /// takes [`Gemm::seed`](crate::Gemm::seed).
    Stochastic {
        /// Any number. Neighbouring seeds give unrelated choices.
        seed: u64,
    },
}

/// The settings of a builder that are fused with its work.
#[derive(Clone, Copy, Debug)]
pub struct Settings<'a> {
    pub addend: Option<View<'a>>,
    pub bias: Option<View<'a>>,
    pub activation: Option<Activation>,
    pub gate: Option<Gate>,
    pub rounding: Option<Rounding>,
    pub seed: Option<View<'a>>,
    pub triangle: Option<Triangle>,
}

impl<'a> Settings<'a> {
    pub const NONE: Self =
        Self { addend: None, bias: None, activation: None, gate: None, rounding: None, seed: None, triangle: None };

    #[inline(always)]
    pub fn are_none(&self) -> bool {
        matches!(
            self,
            Self {
                addend: None,
                bias: None,
                activation: None,
                gate: None,
                rounding: None | Some(Rounding::Nearest),
                seed: None,
                triangle: None
            }
        )
    }

    /// The request for an `operation` with these settings.
    #[inline(always)]
    pub fn request<'b>(
        &'b self,
        operation: Operation,
        [a, b]: [Option<&'b View<'a>>; 2],
        c: &'b View<'a>,
        [alpha, beta]: [ScalarSetting; 2],
    ) -> Result<Request<'b, 'a>, Error> {
        let [addend, bias, seed] = [&self.addend, &self.bias, &self.seed].map(Option::as_ref);
        let post_ops = PostOps { activation: self.activation, gate: self.gate, rng: self.rng()? };
        Ok(Request {
            operation,
            a,
            b,
            scales: [None; 2],
            weights: None,
            addend,
            bias,
            c,
            alpha,
            beta,
            post_ops,
            seed,
            lists: None,
            triangle: self.triangle,
        })
    }

    /// The counters for stochastic rounding, if that is asked for.
    fn rng(&self) -> Result<Option<RngCounter>, Error> {
        let Some(view) = &self.seed else {
            let Some(Rounding::Stochastic { seed }) = self.rounding else { return Ok(None) };
            return Ok(Some(RngCounter::new(seed)));
        };
        require!(
            self.rounding != Some(Rounding::Nearest),
            InvalidArgument,
            "`.seed()` has no meaning with `Rounding::Nearest`; leave one of them out"
        );
        let [rows, cols] = view.operand.shape();
        require!(
            [rows, cols] == [1, 1] && view.is_single(),
            Mismatch,
            "the seed is {}{rows}×{cols}; give a view of one `u64`, with `Layout::row_major(1, 1)`",
            if view.is_single() { "" } else { "a batch of " }
        );
        Ok(Some(RngCounter::stored(view.operand.address)))
    }
}
