//! What the CPU allocates, and that it reads nothing beyond an operand.

use std::alloc::{self, GlobalAlloc, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use oxgemm::{Activation, Cpu, Element, ErrorKind, c64, f16};
use oxgemm_cpu::Reservation;

use super::Operands;

thread_local! {
    /// The bytes that this thread has asked for, and those less the ones that it has freed.
    static BYTES: Cell<[isize; 2]> = const { Cell::new([0; 2]) };
    /// Whether this thread is refused all but small blocks.
    static LACKS_MEMORY: Cell<bool> = const { Cell::new(false) };
}

static WORKSPACES: AtomicUsize = AtomicUsize::new(0);

/// The threads that have ever worked on a large call.
pub fn threads_with_a_workspace() -> usize {
    WORKSPACES.load(Ordering::Relaxed)
}

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: alloc::Layout) -> *mut u8 {
        if LACKS_MEMORY.get() && layout.size() > 4096 {
            return std::ptr::null_mut();
        }
        WORKSPACES.fetch_add((layout.size() == Reservation::BYTES).into(), Ordering::Relaxed);
        BYTES.set(BYTES.get().map(|bytes| bytes.wrapping_add_unsigned(layout.size())));
        // SAFETY: the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, at: *mut u8, layout: alloc::Layout) {
        BYTES.set([BYTES.get()[0], BYTES.get()[1].wrapping_sub_unsigned(layout.size())]);
        // SAFETY: the caller's.
        unsafe { System.dealloc(at, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// What a product asks for on this thread, and what it keeps.
fn allocated<T: Element>(operands: &Operands<T>, cpu: &Cpu) -> [isize; 2] {
    let mut c = operands.buffers[2].clone();
    let call = operands.call(&mut c);
    BYTES.set([0; 2]);
    call.run(cpu).unwrap();
    BYTES.get()
}

#[test]
fn small_products_allocate_nothing_and_use_no_threads() {
    let cpu = Cpu::new();
    // The first call asks the system about the caches.
    Operands::<f32>::new("nnn", 1, [5000, 8, 8]).multiply(&cpu);
    for layout in ["nnn", "ntn", "tnt", "ttn"] {
        for lens in [[3; 3], [16; 3], [1, 64, 64], [64; 3]] {
            let (narrow, wide) = (Operands::<f16>::new(layout, 1, lens), Operands::<f64>::new(layout, 1, lens));
            assert_eq!([allocated(&narrow, &cpu), allocated(&wide, &cpu)], [[0; 2]; 2], "{layout} {lens:?}");
            assert!(wide.multiply(&cpu).1.ends_with("1 thread"));
        }
    }
    assert!(Operands::<c64>::new("nnn", 1, [64; 3]).multiply(&cpu).1.ends_with("1 thread"));
}

#[test]
fn packing_memory_is_reused_and_bounded() {
    let cpu = Cpu::with_threads(1);
    let narrow = [[2500, 700, 400], [20, 40_000, 20], [40_000, 20, 20], [100, 100, 20_000], [64, 900, 900]]
        .map(|lens| Operands::<f16>::new("ttn", 1, lens));
    let wide = [[900, 300, 300], [30, 70_000, 1]].map(|lens| Operands::<c64>::new("ttn", 1, lens));
    let all = || narrow.iter().map(|one| allocated(one, &cpu)).chain(wide.iter().map(|one| allocated(one, &cpu)));
    let kept: isize = all().map(|[_, kept]| kept).sum();
    assert!((1_000_000..8_000_000).contains(&kept), "{kept}");
    assert!(all().all(|bytes| bytes == [0; 2]));
}

#[test]
fn without_memory_the_caller_gets_an_error_and_a_worker_stays_out() {
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(3).start_handler(|_| LACKS_MEMORY.set(true)).build().unwrap();
    for (lens, is_fused) in [([256, 256, 4], false), ([200, 200, 2], true), ([300; 3], false), ([8, 8, 90_000], false)]
    {
        let operands = Operands::<f16>::new("nnn", 1, lens);
        let attempt = |lacks_memory: bool| {
            LACKS_MEMORY.set(false);
            let mut c = operands.buffers[2].clone();
            LACKS_MEMORY.set(lacks_memory);
            let call = operands.call(&mut c);
            let outcome = if is_fused { call.activation(Activation::Relu) } else { call }.run(&Cpu::new());
            LACKS_MEMORY.set(false);
            (outcome.map_err(|why| why.kind()), c)
        };
        let on_new_thread =
            |lacks_memory| std::thread::scope(|scope| scope.spawn(|| attempt(lacks_memory)).join().unwrap());
        assert!(on_new_thread(true) == (Err(ErrorKind::OutOfMemory), operands.buffers[2].clone()), "{lens:?}");
        let expected = on_new_thread(false);
        assert!(expected.0.is_ok() && pool.install(|| attempt(false)) == expected, "{lens:?}");
    }
}

#[test]
fn a_call_ends_and_keeps_nothing_while_every_worker_is_blocked() {
    // The caller is one of the pool's own, since a test cannot block the global pool that others use.
    let (pool, barrier) = (rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap(), std::sync::Barrier::new(3));
    let operands = Operands::<f32>::new("nnn", 1, [160; 3]);
    let kept = pool.broadcast(|worker| {
        barrier.wait();
        let calls = |count| (0..count).map(|_| allocated(&operands, &Cpu::new())[1]).sum::<isize>();
        let kept = (worker.index() == 0).then(|| [calls(100), calls(100)][1]);
        barrier.wait();
        kept
    });
    assert_eq!(kept, [Some(0), None, None]);
}

#[cfg(unix)]
#[test]
fn operands_may_touch_unmapped_pages() {
    use oxgemm::{Geam, Gemm, MatMut, MatRef, c32};

    /// A copy of `values` that ends at a page which nobody may touch, or else starts after one.
    fn guarded<T: Element>(map: &mut [u8], values: &[T], at_end: bool) -> *mut T {
        let start = if at_end { map.len() - GUARD - size_of_val(values) } else { GUARD };
        let first = map.as_mut_ptr().wrapping_add(start).cast::<T>();
        // SAFETY: that is between the guard pages.
        unsafe { first.copy_from_nonoverlapping(values.as_ptr(), values.len()) };
        first
    }
    fn run<T: Element>(maps: &mut [memmap2::MmapMut; 3], cpu: &Cpu) {
        for (layout, at_end) in
            ["nnn", "ntn", "tnn", "ttn"].into_iter().flat_map(|layout| [(layout, true), (layout, false)])
        {
            for lens in [
                [1; 3],
                [3, 5, 7],
                [1, 37, 301],
                [5, 301, 83],
                [301, 3, 3],
                [3, 301, 301],
                [67, 21, 301],
                [301, 75, 75],
            ] {
                let operands = Operands::<T>::new(layout, 1, lens);
                let at = [0, 1, 2].map(|i| guarded(&mut maps[i], &operands.buffers[i], at_end));
                // SAFETY: each has a map of its own.
                unsafe {
                    let [a, b] = [0, 1].map(|i| MatRef::from_raw_parts(at[i], operands.layouts[i]).unwrap());
                    let mut c = MatMut::from_raw_parts(at[2], operands.layouts[2]).unwrap();
                    Gemm::new(a, b, c.reborrow()).alpha(T::scalar(0.3)).beta(T::scalar(0.7)).run(cpu).unwrap();
                    assert!(std::slice::from_raw_parts(at[2], lens[0] * lens[1]) == operands.multiply(cpu).0);
                    if lens[1] == lens[2] {
                        Geam::copy(a, c.reborrow()).run(cpu).unwrap();
                        Geam::update(a, c).run(cpu).unwrap();
                    }
                }
            }
        }
    }
    const GUARD: usize = 1 << 16;
    let mut maps = [(); 3].map(|()| {
        let mut map = memmap2::MmapMut::map_anon(32 * GUARD).unwrap();
        for start in [0, 31 * GUARD] {
            // SAFETY: the pages are this map's.
            assert_eq!(unsafe { libc::mprotect(map.as_mut_ptr().add(start).cast(), GUARD, libc::PROT_NONE) }, 0);
        }
        map
    });
    for (_, cpu) in super::with_every_set(&Cpu::with_threads(1)) {
        run::<f16>(&mut maps, &cpu);
        run::<f32>(&mut maps, &cpu);
        run::<f64>(&mut maps, &cpu);
        run::<c32>(&mut maps, &cpu);
    }
}
