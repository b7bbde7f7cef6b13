//! Makes a placed operand's view, by whichever constructor its batching calls for.

use oxgemm::{Element, Error, Host, Layout, MatMut, MatRef, OnGpu, Storage, StorageMut};

use crate::Batching;
use crate::placement::Placed;

/// Where an operand's buffer is.
#[derive(Clone, Copy)]
pub struct Location {
    pub address: u64,
    /// The address of an array on the GPU with a pointer for each listed offset, and what they are aligned to.
    pub pointers: Option<(u64, usize)>,
}

/// The raw constructors for one kind of memory.
pub trait Memory: Sized {
    /// # Safety
    /// As for `MatRef`'s raw constructor.
    unsafe fn view<'a, T: Element>(address: u64, layout: Layout) -> Result<MatRef<'a, T, Self>, Error>;
    /// # Safety
    /// As for `MatMut`'s raw constructor.
    unsafe fn view_mut<'a, T: Element>(address: u64, layout: Layout) -> Result<MatMut<'a, T, Self>, Error>;

    /// `None` if this memory has no arrays of pointers.
    ///
    /// # Safety
    /// As for `MatRef::from_device_ptrs`.
    unsafe fn pointed<'a, T: Element>(_: Location, _: usize, _: Layout) -> Option<Result<MatRef<'a, T, Self>, Error>> {
        None
    }

    /// `None` if this memory has no arrays of pointers.
    ///
    /// # Safety
    /// As for `MatMut::from_device_ptrs`.
    unsafe fn pointed_mut<'a, T: Element>(
        _: Location,
        _: usize,
        _: Layout,
    ) -> Option<Result<MatMut<'a, T, Self>, Error>> {
        None
    }
}

impl Memory for Host {
    unsafe fn view<'a, T: Element>(address: u64, layout: Layout) -> Result<MatRef<'a, T>, Error> {
        // SAFETY: the caller's.
        unsafe { MatRef::from_raw_parts(std::ptr::with_exposed_provenance(address as usize), layout) }
    }

    unsafe fn view_mut<'a, T: Element>(address: u64, layout: Layout) -> Result<MatMut<'a, T>, Error> {
        // SAFETY: the caller's.
        unsafe { MatMut::from_raw_parts(std::ptr::with_exposed_provenance_mut(address as usize), layout) }
    }
}

impl Memory for OnGpu {
    unsafe fn view<'a, T: Element>(address: u64, layout: Layout) -> Result<MatRef<'a, T, Self>, Error> {
        // SAFETY: the caller's.
        unsafe { MatRef::from_device_ptr(address, layout) }
    }

    unsafe fn view_mut<'a, T: Element>(address: u64, layout: Layout) -> Result<MatMut<'a, T, Self>, Error> {
        // SAFETY: the caller's.
        unsafe { MatMut::from_device_ptr(address, layout) }
    }

    unsafe fn pointed<'a, T: Element>(
        location: Location,
        count: usize,
        layout: Layout,
    ) -> Option<Result<MatRef<'a, T, Self>, Error>> {
        // SAFETY: the caller's.
        location.pointers.map(|(array, alignment)| unsafe { MatRef::from_device_ptrs(array, count, alignment, layout) })
    }

    unsafe fn pointed_mut<'a, T: Element>(
        location: Location,
        count: usize,
        layout: Layout,
    ) -> Option<Result<MatMut<'a, T, Self>, Error>> {
        // SAFETY: the caller's.
        location.pointers.map(|(array, alignment)| unsafe { MatMut::from_device_ptrs(array, count, alignment, layout) })
    }
}

/// Calls `then` with the views of A and B, of C, and of the addend and the bias, whose buffers are at `locations`.
pub fn with_views<T: Element, O: Element, S: Memory, R>(
    placed: &[Placed; 5],
    locations: [Location; 5],
    inputs: [&(impl Storage<T, S> + ?Sized); 2],
    c: &mut (impl StorageMut<O, S> + ?Sized),
    fused: [&(impl Storage<O, S> + ?Sized); 2],
    then: impl FnOnce([MatRef<'_, T, S>; 2], MatMut<'_, O, S>, [MatRef<'_, O, S>; 2]) -> Result<R, Error>,
) -> Result<R, Error> {
    // `members` keeps the separate views, if there are any.
    macro_rules! view {
        ($type:ident, $raw:ident, $pointed:ident, $i:literal, $data:expr, $size:expr, $members:ident, $($borrow:tt)*) => {{
            let (placed, location, layout) = (&placed[$i], locations[$i], placed[$i].layout());
            match (&placed.list, placed.batching) {
                (None, _) => $type::new($data, layout)?,
                (Some(list), Batching::Listed) => $type::at_offsets($data, layout, list)?,
                (Some(list), batching) => {
                    // SAFETY: a placement keeps its entries inside the buffer, which is borrowed, and C's apart.
                    let pointed = unsafe { S::$pointed(location, list.len(), layout) };
                    // SAFETY: as above.
                    let member = |at: &usize| unsafe { S::$raw(location.address + (at * $size) as u64, layout) };
                    $members = list.iter().map(member).collect::<Result<Vec<_>, _>>()?;
                    pointed.filter(|_| batching == Batching::Pointers).unwrap_or($type::from_views($($borrow)* $members))?
                }
            }
        }};
    }
    let (a_members, b_members, mut c_members, addend_members, bias_members);
    let a = view!(MatRef, view, pointed, 0, inputs[0], size_of::<T>(), a_members, &);
    let b = view!(MatRef, view, pointed, 1, inputs[1], size_of::<T>(), b_members, &);
    let c = view!(MatMut, view_mut, pointed_mut, 2, c, size_of::<O>(), c_members, &mut);
    let addend = view!(MatRef, view, pointed, 3, fused[0], size_of::<O>(), addend_members, &);
    let bias = view!(MatRef, view, pointed, 4, fused[1], size_of::<O>(), bias_members, &);
    then([shown(a, &placed[0]), shown(b, &placed[1])], c, [shown(addend, &placed[3]), shown(bias, &placed[4])])
}

fn shown<'a, T: Element, S>(view: MatRef<'a, T, S>, placed: &Placed) -> MatRef<'a, T, S> {
    if placed.conjugate { view.conj() } else { view }
}
