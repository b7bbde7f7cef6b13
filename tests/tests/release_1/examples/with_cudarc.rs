//! A product on memory and a stream that belong to `cudarc`.

use std::error::Error;

use cudarc::driver::{CudaContext, DevicePtr, DevicePtrMut};
use oxgemm::{Gemm, Gpu, Layout, MatMut, MatRef};

const SIDE: usize = 300;

fn main() -> Result<(), Box<dyn Error>> {
    // `cudarc` panics without a driver, where this says what is missing.
    Gpu::new(0)?;
    let stream = CudaContext::new(0)?.new_stream()?;
    // SAFETY: the stream outlives the `Gpu`.
    let gpu = unsafe { Gpu::from_raw_stream(0, stream.cu_stream().cast()) }?;

    // Each element holds its row's number, so A·Aᵀ has SIDE·i·j in row i and column j.
    let a = stream.clone_htod(&(0..SIDE * SIDE).map(|index| (index / SIDE) as f64).collect::<Vec<_>>())?;
    let mut c = stream.alloc_zeros::<f64>(SIDE * SIDE)?;
    {
        // When these guards drop, `cudarc` notes that the stream has used the slices.
        let ((a, _reading), (c, _writing)) = (a.device_ptr(&stream), c.device_ptr_mut(&stream));
        let square = Layout::row_major(SIDE, SIDE);
        // SAFETY: both slices hold a square, and `cudarc` frees them only after the work that the guards cover.
        let (a, c) =
            unsafe { (MatRef::<f64, _>::from_device_ptr(a, square)?, MatMut::<f64, _>::from_device_ptr(c, square)?) };
        Gemm::new(a, a.t(), c).run(&gpu)?;
    }

    let found = stream.clone_dtoh(&c)?;
    stream.synchronize()?;
    let right =
        (0..).zip(&found).filter(|&(index, &sum)| sum == (SIDE * (index / SIDE) * (index % SIDE)) as f64).count();
    println!("on {gpu}, {right} of {} elements are exactly right", found.len());
    if right == found.len() { Ok(()) } else { Err("the result is wrong".into()) }
}
