//! Sorts an expert layer's slots by expert. Slot `token·choices + choice` is that choice of that token.

use candle_core::{DType, Device, Result, Tensor, bail};

/// The most numbers that candle's CUDA kernel sorts.
const MOST_SORTED_ON_GPU: usize = 8192;

/// Lists of `u32`, on the device of the router's choices.
pub struct Routing {
    /// Where each expert's slots end. The last is the number of slots.
    pub ends: Tensor,
    /// In that order, each slot's token and number.
    pub tokens: Tensor,
    pub slots: Tensor,
}

/// What sorting needs of a number of experts, on their device.
#[derive(Clone, Debug)]
pub struct Sorter {
    /// For each, as a column, the last number that it takes. The last expert also takes any past its own, so that every slot is written.
    limits: Tensor,
    /// One for each. They are the tokens of a lone token's slots.
    zeros: Tensor,
}

impl Sorter {
    pub fn new(experts: usize, device: &Device) -> Result<Self> {
        let limits = Tensor::from_iter((0..experts as u32 - 1).chain([u32::MAX]), device)?.unsqueeze(1)?;
        Ok(Self { limits, zeros: Tensor::new(vec![0u32; experts], device)? })
    }

    /// The routing of the experts that are `chosen`, with a row for each token.
    pub fn sort(&self, chosen: &Tensor) -> Result<Routing> {
        let ((rows, choices), all, experts) =
            (chosen.dims2()?, chosen.flatten_all()?.contiguous()?, self.zeros.elem_count());
        if all.device().is_cpu() || !(1..=MOST_SORTED_ON_GPU).contains(&all.elem_count()) {
            return Routing::on_host(&all, choices as u32, experts);
        }
        let all = all.to_dtype(DType::U32)?;
        let slots = all.arg_sort_last_dim(true)?;
        let tokens = match rows == 1 && choices <= experts {
            // Generating is bound by the host, and this spares it two launches.
            true => self.zeros.narrow(0, 0, choices)?,
            // To broadcast the divisor, candle would copy its strides to the GPU.
            false => (&slots / Tensor::full(choices as u32, slots.shape(), slots.device())?)?,
        };
        Ok(Routing { ends: all.broadcast_le(&self.limits)?.to_dtype(DType::U32)?.sum(1)?, tokens, slots })
    }
}

impl Routing {
    fn on_host(chosen: &Tensor, choices: u32, experts: usize) -> Result<Self> {
        let mut of_experts = vec![Vec::new(); experts];
        for (slot, expert) in
            chosen.to_device(&Device::Cpu)?.to_dtype(DType::I64)?.to_vec1::<i64>()?.into_iter().enumerate()
        {
            match usize::try_from(expert).ok().and_then(|expert| of_experts.get_mut(expert)) {
                Some(slots) => slots.push(slot as u32),
                None => bail!("token {} goes to expert {expert}, but there are {experts}", slot / choices as usize),
            }
        }
        let ends = of_experts.iter().scan(0, |end, slots| {
            *end += slots.len() as u32;
            Some(*end)
        });
        let (slots, device) = (of_experts.concat(), chosen.device());
        Ok(Self {
            ends: Tensor::from_iter(ends, device)?,
            tokens: Tensor::from_iter(slots.iter().map(|slot| slot / choices), device)?,
            slots: Tensor::new(slots, device)?,
        })
    }
}
