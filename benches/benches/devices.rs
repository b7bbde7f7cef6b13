//! The GPU against the CPU, as `criterion` groups. With no GPU, the CPU alone is timed.

use criterion::{BenchmarkId, Criterion, Throughput};
use oxgemm::{Cpu, Element, f16};
use oxgemm_benches::shapes::{BenchShape, Operation};
use oxgemm_benches::workload::{Rounds, Workload};

/// Square problems: on the CPU, on the GPU with the data there already, and on the GPU from host memory.
fn group<T: Element>(criterion: &mut Criterion, op: Operation, layout: &str, sides: &[usize]) {
    let type_name = T::ELEMENT_TYPE.to_string();
    let mut group = criterion.benchmark_group(format!("{op:?}-{type_name}-{layout}").to_lowercase());
    #[cfg(feature = "gpu")]
    let gpu = oxgemm::Gpu::new(0).inspect_err(|why| eprintln!("timing the CPU alone: {why}"));
    for &side in sides {
        let last = if op == Operation::Gemm { format!("x{side}") } else { " sum".into() };
        let shape = BenchShape::parse("", &format!("{type_name} {layout} {side}x{side}{last}")).unwrap();
        let workload = Workload::<T, T>::new(&shape, 0.0);
        group.throughput(match op {
            Operation::Gemm => Throughput::Elements(workload.operations() as u64),
            Operation::Geam | Operation::Copy => Throughput::Bytes(workload.bytes() as u64),
        });

        let mut on_host_views = |name: &str, device: &dyn oxgemm::Device| {
            let mut c = workload.old.clone();
            let run = |c: &mut Vec<T>| workload.run(workload.inputs.each_ref(), c, [0; 3], None, device).unwrap();
            run(&mut c);
            workload.verify(&c, Rounds::Once).unwrap();
            group.bench_function(BenchmarkId::new(name, side), |bencher| bencher.iter(|| run(&mut c)));
        };
        on_host_views("cpu", &Cpu::new());
        #[cfg(feature = "gpu")]
        if let Ok(gpu) = &gpu {
            on_host_views("gpu-from-host", gpu);
            let inputs = workload.inputs.each_ref().map(|input| gpu.upload(input).unwrap());
            let mut c = gpu.upload(&workload.old).unwrap();
            let run = |c: &mut oxgemm::GpuBuffer<T>| workload.run(inputs.each_ref(), c, [0; 3], None, gpu).unwrap();
            run(&mut c);
            workload.verify(&c.to_vec().unwrap(), Rounds::Once).unwrap();
            group.bench_function(BenchmarkId::new("gpu", side), |bencher| {
                bencher.iter(|| {
                    run(&mut c);
                    gpu.synchronize().unwrap();
                });
            });
        }
    }
    group.finish();
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    group::<f16>(&mut criterion, Operation::Gemm, "nt", &[64, 512, 2048]);
    group::<f32>(&mut criterion, Operation::Gemm, "nn", &[64, 512, 2048]);
    group::<f64>(&mut criterion, Operation::Gemm, "nn", &[64, 512, 2048]);
    group::<f32>(&mut criterion, Operation::Geam, "tn", &[512, 4096]);
    criterion.final_summary();
}
