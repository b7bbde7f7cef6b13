//! Executes a planned launch. Nothing here makes a choice.

use std::ptr;

use oxgemm_core::geometry::Hopper;
use oxgemm_core::params::{Access, Entries, EntryAxis, Epilogue, Matrix, Params, TensorMaps};
use oxgemm_core::problem::{Operand, Problem};
use oxgemm_core::variants::Family;

use super::driver::{LaunchAttribute, LaunchConfig, call, encode_tensor_map, launch_kernel_ex};
use super::lists::Lists;
use super::stream::Queue;
use crate::Error;
use crate::planner::{Launch, Route};

/// The first driver that can capture an early start in a graph.
const EARLY_START_DRIVER: u32 = 12030;

/// Queues the kernel.
///
/// # Safety
/// `launch` must be the plan for `problem`, whose operands must be valid on this GPU until the work ends.
pub unsafe fn queue(queue: &Queue<'_>, problem: &Problem<'_>, launch: &Launch) -> Result<(), Error> {
    let (context, stream) = (queue.stream.context, queue.stream.raw());
    let kernel = context.kernel(launch.variant, &queue.current)?;
    let lists = Lists::upload(queue, problem)?;
    let mut params = params(problem, launch, lists.addresses);
    let (blocks, threads, shared_bytes) = (launch.blocks, launch.variant.threads, launch.variant.shared_bytes);

    if launch.variant.family != Family::Hopper {
        let (mut arguments, extra) = ([(&raw mut params).cast()], ptr::null_mut());
        // SAFETY: the argument is the kernel's one parameter, and the caller vouches for what it describes.
        return unsafe {
            call!(cuLaunchKernel(
                kernel,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                stream,
                arguments.as_mut_ptr(),
                extra
            ))
        };
    }
    let mut maps = tensor_maps(launch)?;
    let attributes = [
        LaunchAttribute::early_start(context.facts.driver >= EARLY_START_DRIVER),
        LaunchAttribute::cluster(launch.cluster[0] * launch.cluster[1]),
    ];
    let config = LaunchConfig {
        grid: [blocks, 1, 1],
        block: [threads, 1, 1],
        shared_bytes,
        stream,
        attributes: attributes.as_ptr(),
        attribute_count: attributes.len() as u32,
    };
    // SAFETY: as above, with the maps as a first parameter. The kernel waits for its predecessor.
    unsafe { launch_kernel_ex(&config, kernel, &mut [(&raw mut maps).cast(), (&raw mut params).cast()]) }
}

fn params(problem: &Problem<'_>, launch: &Launch, lists: [u64; 3]) -> Params {
    // An input that is absent has weight zero and is never read, so any operand can fill its place.
    let [a, b] = problem.inputs().map(|input| input.unwrap_or(&problem.c));
    let [a, b, c] = std::array::from_fn(|i| matrix([a, b, &problem.c][i], &launch.routes[i], lists[i]));
    Params {
        m: problem.c.rows.len,
        n: problem.c.cols.len,
        k: problem.depth().unwrap_or(0),
        schedule: launch.schedule,
        cluster: launch.cluster,
        a,
        b,
        terms: problem.term_weights(),
        epilogue: Epilogue { weights: problem.epilogue_weights(), c, output: problem.c.element },
    }
}

fn matrix(operand: &Operand<'_>, route: &Route, list: u64) -> Matrix {
    let (access, column_major, entry_axis) = match route {
        Route::Tma(tensor) => (Access::Tma, tensor.column_major, tensor.entry_axis),
        Route::Vector => (Access::Vector, operand.is_column_major(), EntryAxis::default()),
        Route::Scalar | Route::Unused => (Access::Scalar, operand.is_column_major(), EntryAxis::default()),
    };
    Matrix {
        address: operand.address,
        row_stride: operand.rows.stride,
        col_stride: operand.cols.stride,
        entries: Entries::new(&operand.batch, list),
        entry_axis,
        access,
        column_major,
        conjugate: operand.conjugate,
    }
}

/// The maps whose boxes are what the Hopper kernel copies at a time.
fn tensor_maps(launch: &Launch) -> Result<TensorMaps, Error> {
    let [m, n, k] = launch.variant.tile;
    let strip = |len: u32, k_contiguous: bool, sharers: u32| {
        let across = Hopper::copy_len(len, k_contiguous, sharers);
        if k_contiguous { [k, across] } else { [across, k] }
    };
    let mut maps = TensorMaps::default();
    for (position, (map, route)) in maps.0.iter_mut().zip(&launch.routes).enumerate() {
        let Route::Tma(tensor) = route else { continue };
        let copied = match position {
            0 => strip(m, !tensor.column_major, launch.cluster[1]),
            1 => strip(n, tensor.column_major, launch.cluster[0]),
            _ => [Hopper::panel(n), Hopper::WARP_ROWS],
        };
        *map = encode_tensor_map(tensor, copied)?;
    }
    Ok(maps)
}
