//! Enters a result in candle's graph, so that its gradient is computed or refused.

use std::sync::Mutex;

use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, CudaStorage, CustomOp2, Layout, Result, Shape, Storage, Tensor, bail};

/// The contiguous elements of a tensor that is not yet in the graph.
pub struct Output {
    pub storage: Storage,
    pub shape: Shape,
}

impl Output {
    /// It as a constant.
    pub fn constant(self) -> Tensor {
        Tensor::from_storage(self.storage, self.shape, BackpropOp::none(), false)
    }

    /// It as a function of two `inputs`. From those and its own gradient, `backward` gives the gradient of one of them.
    pub fn function_of(
        self,
        name: &'static str,
        [first, second]: [&Tensor; 2],
        backward: impl Fn(usize, [&Tensor; 2], &Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        if !first.track_op() && !second.track_op() {
            return Ok(self.constant());
        }
        first.apply_op2(second, Computed { name, output: Mutex::new(Some(self)), backward })
    }
}

/// An operation whose forward pass only hands over its output.
struct Computed<F> {
    name: &'static str,
    output: Mutex<Option<Output>>,
    backward: F,
}

impl<F> Computed<F> {
    fn take(&self) -> Option<Output> {
        self.output.lock().ok()?.take()
    }
}

impl<F: Fn(usize, [&Tensor; 2], &Tensor) -> Result<Tensor>> CustomOp2 for Computed<F> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        let Some(Output { storage: Storage::Cpu(storage), shape }) = self.take() else {
            bail!("{} ran twice", self.name)
        };
        Ok((storage, shape))
    }

    fn cuda_fwd(&self, _: &CudaStorage, _: &Layout, _: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        let Some(Output { storage: Storage::Cuda(storage), shape }) = self.take() else {
            bail!("{} ran twice", self.name)
        };
        Ok((storage, shape))
    }

    fn bwd(&self, a: &Tensor, b: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let of = |input: usize| [a, b][input].track_op().then(|| (self.backward)(input, [a, b], gradient)).transpose();
        Ok((of(0)?, of(1)?))
    }
}
