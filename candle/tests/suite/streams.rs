//! Streams, threads and graphs.

use candle_core::Module;
use candle_core::cuda::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use oxgemm_candle::{Linear, matmul};

use super::formats::{Format, Sample};
use super::*;

#[test]
#[ignore = "needs a GPU"]
fn a_tensor_of_another_device_is_refused() -> Result<()> {
    let [on_cpu, on_gpu, on_other] = [Device::Cpu, Device::new_cuda(0)?, Device::new_cuda_with_stream(0)?]
        .map(|device| numbers(&[4, 4], 1, DType::F32, &device).unwrap());
    assert_refused(matmul(&on_cpu, &on_gpu), &["device", "Cpu", "Cuda"]);
    assert_refused(matmul(&on_other, &on_gpu), &["device"]);
    assert_refused(Linear::new(&on_gpu, None)?.forward(&on_cpu), &["device", "Cpu", "Cuda"]);
    assert_refused(Linear::new(&on_cpu, Some(on_gpu.get(0)?)), &["device", "bias"]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn threads_share_a_layer_and_no_scratch() -> Result<()> {
    for device in [Device::new_cuda(0)?, Device::new_cuda_with_stream(0)?] {
        // This format has X copied to scratch.
        let sample = Sample::new(Format::Gptq(true), &[512, 2048], 1, DType::F16, &device)?;
        let layer = Linear::from_weight(sample.weight(), None)?;
        let work = |seed: u64| -> Result<()> {
            let x = numbers(&[64, 2048], seed, DType::F16, &device)?;
            let expected = exact(&x)?.matmul(&sample.values.t()?)?;
            let all = (0..100).map(|_| layer.forward(&x)).collect::<Result<Vec<_>>>()?;
            all.iter().for_each(|y| assert_close(y, &expected, rounding(DType::F16)));
            Ok(())
        };
        std::thread::scope(|scope| {
            [1, 2, 3, 4].map(|seed| scope.spawn(move || work(seed))).into_iter().try_for_each(|it| it.join().unwrap())
        })?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_on_candles_stream_captures_a_layer() -> anyhow::Result<()> {
    for device in [Device::new_cuda(0)?, Device::new_cuda_with_stream(0)?] {
        let cuda = device.as_cuda_device()?;
        // SAFETY: the device has one stream.
        unsafe { cuda.disable_event_tracking() };
        let (sample, stream) = (Sample::new(Format::Awq, &[64, 256], 1, DType::F16, &device)?, cuda.cuda_stream());
        let (layer, x, y) = (
            Linear::from_weight(sample.weight(), None)?,
            numbers(&[3, 256], 2, DType::F16, &device)?,
            numbers(&[3, 64], 3, DType::F16, &device)?,
        );
        layer.forward(&x)?;
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        y.slice_set(&layer.forward(&x)?, 0, 0)?;
        let graph =
            stream.end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?.unwrap();

        x.slice_set(&numbers(&[3, 256], 4, DType::F16, &device)?, 0, 0)?;
        graph.launch()?;
        assert_close(&y, &exact(&x)?.matmul(&sample.values.t()?)?, rounding(DType::F16));
    }
    Ok(())
}
