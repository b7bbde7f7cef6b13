//! Executes a plan's steps. The planner has made every choice, but a step's shared memory may depend on the launch before.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering;

use oxgemm_core::kernel::{Sm90Params, TensorMap};
use oxgemm_core::ptx::Arch;

use super::driver::stream::Queue;
use super::driver::types::{AlignedTensorMap, LaunchAttribute, LaunchConfig};
use super::driver::{call, pinned};
use super::jit::Kernel;
use super::plan::{FamilyParams, KernelPlan, Step, Tensor};
use crate::error::Error;

/// A step whose kernel is loaded, and whose tensor maps the driver has taken.
pub struct Prepared<'s> {
    step: &'s Step<'s>,
    kernel: Kernel,
    sm90: Sm90Params,
}

/// Does all that can fail of running `steps`, but for the launches themselves.
pub fn prepare<'s>(queue: &Queue<'_>, steps: &'s [Step<'s>]) -> Result<Vec<Prepared<'s>>, Error> {
    steps.iter().map(|step| Prepared::new(queue, step)).collect()
}

/// Queues every step of `plan`, with `scratch` at that address, and gives those.
///
/// # Safety
/// The operands of its problem must be valid on this GPU until the work ends, as must the scratch.
pub unsafe fn run<'a>(queue: &Queue<'_>, plan: &KernelPlan<'a>, scratch: u64) -> Result<Vec<Step<'a>>, Error> {
    let (steps, lists, mut wrote_c) = (plan.steps(scratch)?, plan.lists(scratch), false);
    let prepared = prepare(queue, &steps)?;
    if lists.count() > 0 {
        // SAFETY: the scratch has room for them.
        unsafe { pinned::upload(queue, lists.address, lists.words(), lists.count()) }?;
    }
    for prepared in &prepared {
        // SAFETY: the caller's.
        unsafe { prepared.launch(queue) }.map_err(|why| why.with_wrote_c(wrote_c))?;
        wrote_c |= prepared.step.writes_c;
    }
    Ok(steps)
}

/// Queues a `step` that is a whole plan, and needs no scratch.
///
/// # Safety
/// As for [`run`].
pub unsafe fn run_one(queue: &Queue<'_>, step: &Step<'_>) -> Result<(), Error> {
    // SAFETY: the caller's.
    unsafe { Prepared::new(queue, step)?.launch(queue) }
}

impl<'s> Prepared<'s> {
    fn new(queue: &Queue<'_>, step: &'s Step<'s>) -> Result<Self, Error> {
        let mut sm90 = Sm90Params::default();
        if let FamilyParams::Sm90(tiles, tensors) = &step.family_params {
            sm90.tiles = *tiles;
            for (index, (map, tensor)) in sm90.maps.iter_mut().zip(tensors).enumerate() {
                let Some((tensor, box_lens)) = tensor else { continue };
                *map = encode_tensor_map(tensor, *box_lens, index != Sm90Params::C_MAP)?;
            }
        }
        Ok(Self { step, kernel: Kernel::get(step.variant, step.key, &queue.current)?, sm90 })
    }

    /// # Safety
    /// As for [`run`], for one step.
    unsafe fn launch(&self, queue: &Queue<'_>) -> Result<(), Error> {
        fn address<T>(argument: &T) -> *mut c_void {
            ptr::from_ref(argument).cast_mut().cast()
        }
        let (&Step { variant, key, grid: [x, y], ref family_params, ref params, .. }, Kernel(kernel)) =
            (self.step, self.kernel);
        let own = match family_params {
            FamilyParams::None => None,
            FamilyParams::Sm90(..) => Some(address(&self.sm90)),
            FamilyParams::Packed(packed) => Some(address(packed)),
            FamilyParams::Copies(copies) => Some(address(copies)),
            FamilyParams::SecondCopy(second) => Some(address(&**second)),
            FamilyParams::Quantize(tile) => Some(address(tile)),
            FamilyParams::Triangular(kind) => Some(address(kind)),
            FamilyParams::Emulation(own) => Some(address(own)),
        };
        // The driver reads as many as the kernel takes. No block of a lone copy gets to its second.
        let (scales, weights) = (self.step.scales.as_deref().map(address), self.step.weights.as_deref().map(address));
        let last = scales.or(weights).unwrap_or(address(params));
        let mut arguments = own.map_or([address(params), last, last], |own| [own, address(params), last]);
        let (arguments, extra, cluster_len) =
            (arguments.as_mut_ptr(), ptr::null_mut(), params.cluster.iter().product());
        let (threads, shared_bytes, stream) = (variant.threads, params.smem.shared_bytes, queue.stream.raw());
        if key.arch != Arch::Sm90 {
            // SAFETY: the arguments are the kernel's parameters, and the caller vouches for what they describe.
            return unsafe {
                call!(cuLaunchKernel(kernel, x, y, 1, threads, 1, 1, shared_bytes, stream, arguments, extra))
            };
        }
        let previous = queue.stream.last_product_blocks.swap(self.step.product_blocks(), Ordering::Relaxed);
        let shared_bytes = self.step.shared_bytes_after(previous, &queue.stream.context.props);
        let attributes = [LaunchAttribute::pdl(), LaunchAttribute::cluster(cluster_len)];
        let (attributes, attribute_count) = (attributes.as_ptr(), if cluster_len == 1 { 1 } else { 2 });
        let config =
            LaunchConfig { grid: [x, y, 1], block: [threads, 1, 1], shared_bytes, stream, attributes, attribute_count };
        // SAFETY: as above. On such a GPU every kernel waits for its predecessor.
        unsafe { call!(cuLaunchKernelEx(&config, kernel, arguments, extra)) }
    }
}

/// The map for copying boxes of `lines` lines of `line_len` elements. Those of 64 or 128 bytes are swizzled.
///
/// It copies elements as they are, but rounds an input of `f32` to the nearest TF32.
fn encode_tensor_map(tensor: &Tensor, [line_len, lines]: [u32; 2], is_input: bool) -> Result<TensorMap, Error> {
    let (mut map, box_lens, steps) = (AlignedTensorMap::default(), [line_len, lines, 1, 1], [1u32; 4]);
    // Fetching 256 bytes at a time into L2 is no faster on aligned rows, and slower on others.
    let (rank, not_interleaved, promote_128_bytes, fill_with_zeros) = (4, 0, 2, 0);
    let (uint8, uint16, uint64, float32, tfloat32) = (0, 1, 4, 7, 11);
    let data_type = [uint8, uint16, if is_input { tfloat32 } else { float32 }, uint64][tensor.size.ilog2() as usize];
    let swizzle = match line_len * tensor.size {
        64 => 2,
        128 => 3,
        _ => 0,
    };
    // SAFETY: the driver reads `rank` lens and one stride fewer, and writes the map.
    let encoded = unsafe {
        call!(cuTensorMapEncodeTiled(
            &mut map,
            data_type,
            rank,
            tensor.address,
            tensor.lens.as_ptr(),
            tensor.strides.as_ptr(),
            box_lens.as_ptr(),
            steps.as_ptr(),
            not_interleaved,
            swizzle,
            promote_128_bytes,
            fill_with_zeros
        ))
    };
    encoded.map(|()| map.0).map_err(Error::in_tensor_map)
}
