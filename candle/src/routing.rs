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

impl Routing {
    /// For each of so many `experts`, as a column, the last number that it takes. The last expert also takes any past its own, so
    /// that every slot is written.
    pub fn limits(experts: usize, device: &Device) -> Result<Tensor> {
        Tensor::from_iter((0..experts as u32 - 1).chain([u32::MAX]), device)?.unsqueeze(1)
    }

    /// That of the experts that are `chosen`, with a row for each token, among those that have these [`limits`](Self::limits).
    pub fn new(chosen: &Tensor, limits: &Tensor) -> Result<Self> {
        let (choices, all) = (chosen.dims2()?.1 as u32, chosen.flatten_all()?.contiguous()?);
        if all.device().is_cpu() || !(1..=MOST_SORTED_ON_GPU).contains(&all.elem_count()) {
            return Self::on_host(&all, choices, limits.elem_count());
        }
        let all = all.to_dtype(DType::U32)?;
        let slots = all.arg_sort_last_dim(true)?;
        // To broadcast the divisor, candle would copy its strides to the GPU.
        let tokens = (&slots / Tensor::full(choices, slots.shape(), slots.device())?)?;
        Ok(Self { ends: all.broadcast_le(limits)?.to_dtype(DType::U32)?.sum(1)?, tokens, slots })
    }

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
