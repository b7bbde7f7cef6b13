//! Executes a planned launch. Nothing here makes a choice.

use std::ptr;

use oxgemm_core::dialect::Dialect;
use oxgemm_core::geometry::{Hopper, STRIP_ROWS, panel};
use oxgemm_core::params::{Access, Entries, Epilogue, Matrix, Params, TensorMaps};
use oxgemm_core::problem::{Batch, Operand, Problem};
use oxgemm_core::supply::{Supplies, Supply};
use oxgemm_core::variants::Family;

use super::context::{Context, Form};
use super::driver::{LaunchAttribute, LaunchConfig, call, encode_tensor_map, launch_kernel_ex};
use super::lists::Lists;
use super::stream::Queue;
use crate::Error;
use crate::planner::{Launch, Route, Strategy};

/// Queues every step of `strategy`, with `scratch` at that address.
///
/// # Safety
/// `strategy` must be for `problem`, whose operands must be valid on this GPU until the work ends, as must the scratch.
pub unsafe fn run(
    queue: &Queue<'_>,
    problem: &Problem<'_>,
    strategy: &Strategy<'_>,
    scratch: u64,
) -> Result<(), Error> {
    let lists = Lists::upload(queue, problem)?;
    let mut steps = (0..strategy.panels()).flat_map(|panel| strategy.steps(panel, scratch));
    // SAFETY: the caller's.
    steps.try_for_each(|(step, launch)| unsafe {
        queue_kernel(queue, &step, &launch, strategy.facts().dialect(), &lists)
    })
}

/// Loads the kernels of `strategy` ahead of their use.
pub fn load_kernels(context: &Context, strategy: &Strategy<'_>) -> Result<(), Error> {
    let (current, dialect) = (context.enter()?, strategy.facts().dialect());
    let mut steps = strategy.steps(0, 0);
    steps.try_for_each(|(step, launch)| {
        context.kernel(launch.variant, form(&step, &launch, dialect), &current).map(drop)
    })
}

fn form(problem: &Problem<'_>, launch: &Launch, dialect: Dialect) -> Form {
    Form { input: problem.input_type(), dialect, recipe: launch.recipe }
}

/// # Safety
/// As for [`run`], for one step.
unsafe fn queue_kernel(
    queue: &Queue<'_>,
    problem: &Problem<'_>,
    launch: &Launch,
    dialect: Dialect,
    lists: &Lists<'_>,
) -> Result<(), Error> {
    let (context, stream) = (queue.stream.context, queue.stream.raw());
    let kernel = context.kernel(launch.variant, form(problem, launch, dialect), &queue.current)?;
    let (mut maps, mut packing, mut params) = (tensor_maps(launch)?, launch.packing, params(problem, launch, lists));
    let mut supplies = launch.variant.pipeline.map(|pipeline| {
        Supplies([Supply::new(&pipeline, 0, &params.a.transposed()), Supply::new(&pipeline, 1, &params.b)])
    });
    // Most families take something of their own first.
    let first = match (launch.variant.family, &mut packing, &mut supplies) {
        (Family::Hopper, ..) => Some((&raw mut maps).cast()),
        (_, Some(packing), _) => Some(ptr::from_mut(packing).cast()),
        (.., supplies) => supplies.as_mut().map(|supplies| ptr::from_mut(supplies).cast()),
    };
    let mut arguments = [first.unwrap_or(ptr::null_mut()), (&raw mut params).cast()];
    let arguments = &mut arguments[usize::from(first.is_none())..];
    let (blocks, threads, shared_bytes) = (launch.blocks, launch.variant.threads, launch.ring.shared_bytes);

    let (early_start, cluster_len) = (dialect == Dialect::Clustered, launch.cluster.iter().product());
    if !early_start && cluster_len == 1 {
        let (arguments, extra) = (arguments.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the arguments are the kernel's parameters, and the caller vouches for what they describe.
        return unsafe {
            call!(cuLaunchKernel(
                kernel,
                blocks,
                launch.layers,
                1,
                threads,
                1,
                1,
                shared_bytes,
                stream,
                arguments,
                extra
            ))
        };
    }
    let attributes = [LaunchAttribute::early_start(early_start), LaunchAttribute::cluster(cluster_len)];
    let config = LaunchConfig {
        grid: [blocks, launch.layers, 1],
        block: [threads, 1, 1],
        shared_bytes,
        stream,
        attributes: attributes.as_ptr(),
        attribute_count: if cluster_len == 1 { 1 } else { 2 },
    };
    // SAFETY: as above. On such a GPU every kernel waits for its predecessor.
    unsafe { launch_kernel_ex(&config, kernel, arguments) }
}

fn params(problem: &Problem<'_>, launch: &Launch, lists: &Lists<'_>) -> Params {
    // An input that is absent has weight zero and is never read, so any operand can fill its place.
    let [a, b] = problem.inputs().map(|input| input.unwrap_or(&problem.c));
    let [a, b, c] = std::array::from_fn(|i| matrix([a, b, &problem.c][i], &launch.routes[i], lists));
    let fused = |operand: &Option<Operand<'_>>| operand.as_ref().map_or(c, |it| matrix(it, &Route::Scalar, lists));
    Params {
        m: problem.c.rows.len,
        n: problem.c.cols.len,
        k: problem.depth().unwrap_or(0),
        schedule: launch.schedule,
        split: launch.split,
        cluster: launch.cluster,
        ring: launch.ring,
        alongside: launch.alongside,
        a,
        b,
        terms: problem.term_weights().map(Into::into),
        epilogue: Epilogue {
            weights: problem.epilogue_weights().map(Into::into),
            c,
            output: problem.c.element,
            addend: fused(&problem.fusion.addend),
            bias: fused(&problem.fusion.bias),
            dither: problem.fusion.dither.unwrap_or_default(),
        },
    }
}

fn matrix(operand: &Operand<'_>, route: &Route, lists: &Lists<'_>) -> Matrix {
    let (access, column_major, mapped) = match route {
        Route::Tma(tensor) => (Access::Tma, tensor.column_major, tensor.address),
        Route::Vector | Route::Lines { aligned: true } => (Access::Vector, operand.is_column_major(), 0),
        Route::Chunks { column_major } => (Access::Vector, *column_major, 0),
        Route::Peeled => (Access::Peeled, false, 0),
        Route::Lines { aligned: false } => (Access::Realigned, operand.is_column_major(), 0),
        Route::Scalar | Route::Unused => (Access::Scalar, operand.is_column_major(), 0),
    };
    let size = operand.element.size();
    Matrix {
        extent: (Operand { batch: Batch::SINGLE, ..*operand }.reach().high as u64 + 1) * u64::from(size),
        address: operand.address,
        row_stride: operand.rows.stride,
        col_stride: operand.cols.stride,
        entries: Entries::new(&operand.batch, size, lists.address_of(&operand.batch)),
        mapped,
        access,
        column_major,
        conjugate: operand.conjugate,
    }
}

/// The maps whose boxes are what the Hopper kernel copies at a time.
fn tensor_maps(launch: &Launch) -> Result<TensorMaps, Error> {
    let [_, n, k] = launch.variant.tile;
    let strip = |len: u32, k_contiguous: bool, sharers: u32| {
        let across = Hopper::copy_len(len, k_contiguous, sharers);
        if k_contiguous { [k, across] } else { [across, k] }
    };
    let mut maps = TensorMaps::default();
    for (position, (map, route)) in maps.0.iter_mut().zip(&launch.routes).enumerate() {
        let Route::Tma(tensor) = route else { continue };
        let copied = match position {
            0 => strip(launch.ring.a_rows, !tensor.column_major, launch.cluster[1]),
            1 => strip(n, tensor.column_major, launch.cluster[0]),
            _ => [panel(n), STRIP_ROWS],
        };
        *map = encode_tensor_map(tensor, launch.variant.input, copied)?;
    }
    Ok(maps)
}
