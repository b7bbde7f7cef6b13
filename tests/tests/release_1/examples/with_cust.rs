//! A transpose on memory and a stream that belong to `cust`. Calling the driver through it needs feature `link-driver`.

use std::error::Error;

use cust::memory::DeviceBuffer;
use cust::stream::{Stream, StreamFlags};
use oxgemm::{Geam, Gpu, Layout, MatMut, MatRef};

const ROWS: usize = 300;
const COLS: usize = 200;

fn main() -> Result<(), Box<dyn Error>> {
    // This is GPU 0's primary context, where oxgemm works too.
    let _context = cust::quick_init()?;
    let stream = Stream::new(StreamFlags::DEFAULT, None)?;
    // SAFETY: the stream outlives the `Gpu`.
    let gpu = unsafe { Gpu::from_raw_stream(0, stream.as_inner().cast()) }?;

    let values: Vec<f32> = (0..ROWS * COLS).map(|index| index as f32).collect();
    let (a, c) = (DeviceBuffer::from_slice(&values)?, DeviceBuffer::<f32>::zeroed(ROWS * COLS)?);
    // SAFETY: the buffers are that large, and are not touched again until the stream has been waited for.
    let (from, to) = unsafe {
        (
            MatRef::<f32, _>::from_device_ptr(a.as_device_ptr().as_raw(), Layout::row_major(ROWS, COLS))?,
            MatMut::<f32, _>::from_device_ptr(c.as_device_ptr().as_raw(), Layout::row_major(COLS, ROWS))?,
        )
    };
    Geam::copy(from.t(), to).run(&gpu)?;
    stream.synchronize()?;

    let found = c.as_host_vec()?;
    let right =
        (0..).zip(&found).filter(|&(index, &value)| value == values[index % ROWS * COLS + index / ROWS]).count();
    println!("on {gpu}, {right} of {} elements are exactly right", found.len());
    if right == found.len() { Ok(()) } else { Err("the result is wrong".into()) }
}
