//! A call ends while every worker of the global pool is blocked. That would stall other tests, so it runs alone.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use oxgemm::{Layout, MatMut, MatRef};
use rayon::prelude::*;

const SIDE: usize = 256;

#[test]
fn a_consumer_multiplies_while_its_producers_fill_the_pool() {
    let ((producers, consumer), (finish, finished)) = (mpsc::sync_channel(1), mpsc::channel());
    rayon::ThreadPoolBuilder::new().num_threads(3).build_global().unwrap();
    thread::spawn(|| {
        (0..40u8).into_par_iter().for_each_with(producers, |to, value| to.send(f32::from(value)).unwrap())
    });
    thread::spawn(move || {
        let square = |value: f32| {
            let (a, mut c, layout) =
                (vec![value; SIDE * SIDE], vec![0.0f32; SIDE * SIDE], Layout::row_major(SIDE, SIDE));
            let a = MatRef::new(&a, layout).unwrap();
            oxgemm::gemm(1.0, a, a, 0.0, MatMut::new(&mut c, layout).unwrap()).unwrap();
            c.iter().all(|&sum| sum == value * value * SIDE as f32)
        };
        finish.send(consumer.into_iter().filter(|&value| square(value)).count())
    });
    assert_eq!(finished.recv_timeout(Duration::from_secs(120)), Ok(40));
}
