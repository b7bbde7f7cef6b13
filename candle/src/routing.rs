//! Sorts an expert layer's slots by expert. Slot `token·choices + choice` is that choice of that token.

use candle_core::{DType, Result, Tensor, bail};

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
    /// That of the `chosen` of so many `experts`, which has a row for each token.
    pub fn new(chosen: &Tensor, experts: usize) -> Result<Self> {
        let (choices, all) = (chosen.dims2()?.1 as u32, chosen.flatten_all()?.contiguous()?);
        if all.device().is_cpu() || !(1..=MOST_SORTED_ON_GPU).contains(&all.elem_count()) {
            return Self::on_host(&all, choices, experts);
        }
        let (all, device) = (all.to_dtype(DType::U32)?, chosen.device());
        let slots = all.arg_sort_last_dim(true)?;
        let tokens = slots.broadcast_div(&Tensor::full(choices, 1, device)?)?;
        // The last expert also takes any number past it, so that every slot is written.
        let lasts = Tensor::from_iter((0..experts as u32 - 1).chain([u32::MAX]), device)?.unsqueeze(1)?;
        Ok(Self { ends: all.broadcast_le(&lasts)?.to_dtype(DType::U32)?.sum(1)?, tokens, slots })
    }

    fn on_host(chosen: &Tensor, choices: u32, experts: usize) -> Result<Self> {
        let mut of_experts = vec![Vec::new(); experts];
        for (slot, expert) in
            chosen.to_device(&candle_core::Device::Cpu)?.to_dtype(DType::I64)?.to_vec1::<i64>()?.into_iter().enumerate()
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
