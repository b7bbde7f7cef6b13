//! Executes a planned launch. Nothing here makes a choice.

use std::ffi::c_void;
use std::ptr;

use oxgemm_core::ElementType;
use oxgemm_core::geometry::{Hopper, STRIP_ROWS, panel};
use oxgemm_core::packing::Packing;
use oxgemm_core::params::{Access, Entries, Epilogue, Matrix, Params, TensorMap, TensorMaps};
use oxgemm_core::problem::{Batch, Operand, Problem};
use oxgemm_core::ptx::{Arch, KernelKey};
use oxgemm_core::supply::{Supplies, Supply};
use oxgemm_core::variants::Family;

use super::driver::call;
use super::driver::stream::Queue;
use super::driver::types::{AlignedTensorMap, LaunchAttribute, LaunchConfig};
use super::jit::Kernel;
use super::lists::Lists;
use crate::Error;
use crate::planner::{Launch, Route, Strategy, Tensor};

/// Queues every step of `strategy`, with `scratch` at that address. Only a launch itself can fail after the first.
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
    let prepare = |panel: u64| prepare_panel(queue, strategy, panel, scratch, &lists);
    // There may be too many panels to keep them all prepared.
    (1..strategy.panels()).try_for_each(|panel| prepare(panel).map(drop))?;
    for panel in 0..strategy.panels() {
        // SAFETY: the caller's.
        let launched = prepare(panel).and_then(|calls| calls.iter().try_for_each(|call| unsafe { call.launch(queue) }));
        // Only a panel's last kernel writes C.
        launched.map_err(|why| why.with_wrote_c(panel > 0))?;
    }
    lists.scratch.free().map_err(|why| why.with_wrote_c(true))
}

/// Does all of [`run`] but the launches: it loads the kernels, and finds out whether the driver takes the tensor maps.
pub fn prepare(queue: &Queue<'_>, problem: &Problem<'_>, strategy: &Strategy<'_>, scratch: u64) -> Result<(), Error> {
    let lists = Lists::upload(queue, problem)?;
    (0..strategy.panels()).try_for_each(|panel| prepare_panel(queue, strategy, panel, scratch, &lists).map(drop))
}

fn prepare_panel(
    queue: &Queue<'_>,
    strategy: &Strategy<'_>,
    panel: u64,
    scratch: u64,
    lists: &Lists<'_>,
) -> Result<Vec<KernelCall>, Error> {
    let (steps, arch) = (strategy.steps(panel, scratch)?, strategy.facts().arch());
    let mut calls: Vec<KernelCall> = Vec::with_capacity(steps.len());
    for (step, launch) in &steps {
        let call = KernelCall::new(queue, step, launch, arch, lists)?;
        match calls.last_mut() {
            Some(first) if launch.joins_previous => {
                (first.leading, first.grid[0]) = (Leading::SecondCopy(call.params), first.grid[0] + call.grid[0]);
            }
            _ => calls.push(call),
        }
    }
    Ok(calls)
}

/// What a family's kernel takes before its [`Params`].
#[expect(clippy::large_enum_variant, reason = "a box would cost each call an allocation")]
enum Leading {
    Nothing,
    TensorMaps(TensorMaps),
    Packing(Packing),
    Supplies(Supplies),
    SecondCopy(Params),
}

/// A loaded kernel, and all that its launch needs.
struct KernelCall {
    kernel: Kernel,
    grid: [u32; 2],
    threads: u32,
    cluster_len: u32,
    arch: Arch,
    leading: Leading,
    params: Params,
}

impl KernelCall {
    fn new(
        queue: &Queue<'_>,
        problem: &Problem<'_>,
        launch: &Launch,
        arch: Arch,
        lists: &Lists<'_>,
    ) -> Result<Self, Error> {
        let (variant, params) = (launch.variant, params(problem, launch, lists));
        let key = KernelKey { input: problem.input_type(), arch, recipe: launch.recipe };
        let leading = match (variant.family, launch.packing, &variant.pipeline) {
            (Family::Hopper, ..) => Leading::TensorMaps(tensor_maps(launch)?),
            // No block gets to it, unless a second copy joins the launch.
            (Family::Realign, ..) => Leading::SecondCopy(params),
            (_, Some(packing), _) => Leading::Packing(packing),
            (.., Some(pipeline)) => Leading::Supplies(Supplies([
                Supply::new(pipeline, 0, &params.a.transposed()),
                Supply::new(pipeline, 1, &params.b),
            ])),
            _ => Leading::Nothing,
        };
        let (kernel, cluster_len) = (Kernel::get(variant, key, &queue.current)?, launch.cluster.iter().product());
        Ok(Self {
            kernel,
            grid: [launch.blocks, launch.layers],
            threads: variant.threads,
            cluster_len,
            arch,
            leading,
            params,
        })
    }

    /// # Safety
    /// As for [`run`], for one step.
    unsafe fn launch(&self, queue: &Queue<'_>) -> Result<(), Error> {
        fn address<T>(argument: &T) -> *mut c_void {
            ptr::from_ref(argument).cast_mut().cast()
        }
        let Self { kernel: Kernel(kernel), grid: [x, y], threads, cluster_len, ref params, .. } = *self;
        let first = match &self.leading {
            Leading::Nothing => address(params),
            Leading::TensorMaps(maps) => address(maps),
            Leading::Packing(packing) => address(packing),
            Leading::Supplies(supplies) => address(supplies),
            Leading::SecondCopy(second) => address(second),
        };
        // The driver reads as many as the kernel takes.
        let mut arguments = [first, address(params)];
        let (arguments, extra) = (arguments.as_mut_ptr(), ptr::null_mut());
        let (shared_bytes, stream) = (params.ring.shared_bytes, queue.stream.raw());
        if self.arch != Arch::Sm90 {
            // SAFETY: the arguments are the kernel's parameters, and the caller vouches for what they describe.
            return unsafe {
                call!(cuLaunchKernel(kernel, x, y, 1, threads, 1, 1, shared_bytes, stream, arguments, extra))
            };
        }
        let attributes = [LaunchAttribute::pdl(), LaunchAttribute::cluster(cluster_len)];
        let (attributes, attribute_count) = (attributes.as_ptr(), if cluster_len == 1 { 1 } else { 2 });
        let config =
            LaunchConfig { grid: [x, y, 1], block: [threads, 1, 1], shared_bytes, stream, attributes, attribute_count };
        // SAFETY: as above. On such a GPU every kernel waits for its predecessor.
        unsafe { call!(cuLaunchKernelEx(&config, kernel, arguments, extra)) }
    }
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

/// The map for copying boxes of `lines` lines of `line_len` elements, 64 or 128 bytes, swizzled over a whole line.
///
/// It copies 16-bit elements as they are, and rounds `f32` to the nearest TF32.
fn encode_tensor_map(tensor: &Tensor, element: ElementType, [line_len, lines]: [u32; 2]) -> Result<TensorMap, Error> {
    let (mut map, box_lens, steps) = (AlignedTensorMap::default(), [line_len, lines, 1, 1], [1u32; 4]);
    // Fetching 256 bytes at a time into L2 is no faster on aligned rows, and slower on others.
    let (rank, not_interleaved, promote_128_bytes, fill_with_zeros) = (4, 0, 2, 0);
    let (uint16, tfloat32) = (1, 11);
    let data_type = if element == ElementType::F32 { tfloat32 } else { uint16 };
    let swizzle = if line_len * element.size() == 128 { 3 } else { 2 };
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
