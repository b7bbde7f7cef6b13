//! OpenBLAS, loaded at run time.

use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;
use std::path::Path;

use anyhow::{Context, Result};
use libloading::Library;
use oxgemm::{c32, c64};
use oxgemm_core::ElementType;

use super::peer::{Call, Peer, Raw};
use crate::shapes::{Operation, Routine};

const ROW_MAJOR: c_int = 101;
const PLAIN: c_int = 111;
const TRANSPOSED: c_int = 112;
const UPPER: c_int = 121;
const LOWER: c_int = 122;
const NON_UNIT: c_int = 131;
const LEFT: c_int = 141;

type Function = unsafe extern "C" fn();

/// `W` is a real scalar, or a pointer to a complex one.
type Gemm<W> = unsafe extern "C" fn(
    c_int,
    c_int,
    c_int,
    c_int,
    c_int,
    c_int,
    W,
    *mut u8,
    c_int,
    *mut u8,
    c_int,
    W,
    *mut u8,
    c_int,
);
type Gemv<W> = unsafe extern "C" fn(c_int, c_int, c_int, c_int, W, *mut u8, c_int, *mut u8, c_int, W, *mut u8, c_int);
type Omatcopy<W> = unsafe extern "C" fn(c_int, c_int, c_int, c_int, W, *mut u8, c_int, *mut u8, c_int);
type Syrk<W> = unsafe extern "C" fn(c_int, c_int, c_int, c_int, c_int, W, *mut u8, c_int, W, *mut u8, c_int);
type Trsm<W> = unsafe extern "C" fn(c_int, c_int, c_int, c_int, c_int, c_int, c_int, W, *mut u8, c_int, *mut u8, c_int);
type Axpy<W> = unsafe extern "C" fn(c_int, W, *mut u8, c_int, *mut u8, c_int);

pub struct OpenBlas {
    /// `gemm`, `gemv`, `omatcopy`, `axpy`, `syrk` and `trsm`, for `f32`, `f64`, `c32` and `c64`.
    functions: Vec<[Function; 6]>,
    library: Library,
}

impl OpenBlas {
    /// The library at `path`, or else the system's if there is one.
    pub fn load(path: Option<&Path>) -> Result<Option<Self>> {
        // SAFETY: OpenBLAS only starts its threads as it is loaded.
        let library = match (unsafe { Library::new(path.unwrap_or(Path::new("libopenblas.so.0"))) }, path) {
            (Ok(library), _) => library,
            (Err(error), Some(path)) => return Err(error).with_context(|| format!("cannot load {}", path.display())),
            (Err(_), None) => return Ok(None),
        };
        let of_type = |letter: char| -> Result<[Function; 6]> {
            // SAFETY: each is given its true type before it is called.
            let get =
                |name: &str| unsafe { library.get::<Function>(format!("cblas_{letter}{name}")).map(|symbol| *symbol) };
            Ok([get("gemm")?, get("gemv")?, get("omatcopy")?, get("axpy")?, get("syrk")?, get("trsm")?])
        };
        let functions = "sdcz".chars().map(of_type).collect::<Result<_>>()?;
        Ok(Some(Self { functions, library }))
    }

    /// Its version, and the processor that it chose kernels for.
    pub fn describe(&self) -> String {
        // SAFETY: both take nothing, and return static strings.
        let ask = |name: &str| unsafe {
            let function = self.library.get::<unsafe extern "C" fn() -> *const c_char>(name).ok()?;
            CStr::from_ptr(function()).to_str().ok()
        };
        let version = ask("openblas_get_config").and_then(|config| config.split(' ').nth(1)).unwrap_or("?");
        format!("OpenBLAS {version} for {}", ask("openblas_get_corename").unwrap_or("?"))
    }

    /// # Safety
    /// As for [`Peer::run`], with scalars in the form that the call's type takes.
    #[inline(always)]
    unsafe fn run_with<W: Copy>(&self, call: &Call, one: W, beta: W) {
        let [gemm, gemv, omatcopy, axpy, syrk, trsm] =
            self.functions[call.element as usize - ElementType::F32 as usize];
        let [a, b, c] = &call.operands;
        let order = |raw: &Raw| if raw.is_transposed { TRANSPOSED } else { PLAIN };
        let stored = |raw: &Raw| [0, 1].map(|axis| raw.shape[axis ^ usize::from(raw.is_transposed)] as c_int);
        let ([m, n], k, pitch) = (stored(c), a.shape[1] as c_int, |raw: &Raw| stored(raw)[1]);
        // SAFETY: the caller's, and the types are those of `cblas.h`.
        unsafe {
            let copy = |from: &Raw| {
                let omatcopy = transmute::<Function, Omatcopy<W>>(omatcopy);
                omatcopy(
                    ROW_MAJOR,
                    order(from),
                    stored(from)[0],
                    pitch(from),
                    one,
                    from.address,
                    pitch(from),
                    c.address,
                    n,
                );
            };
            let times_vector = |matrix: &Raw, order: c_int, vector: &Raw| {
                let (gemv, [rows, cols]) = (transmute::<Function, Gemv<W>>(gemv), stored(matrix));
                gemv(ROW_MAJOR, order, rows, cols, one, matrix.address, cols, vector.address, 1, beta, c.address, 1);
            };
            match call.operation {
                _ if call.routine == Some(Routine::Syrk) => transmute::<Function, Syrk<W>>(syrk)(
                    ROW_MAJOR,
                    LOWER,
                    order(a),
                    n,
                    k,
                    one,
                    a.address,
                    pitch(a),
                    beta,
                    c.address,
                    n,
                ),
                _ if call.routine == Some(Routine::Trsm) => transmute::<Function, Trsm<W>>(trsm)(
                    ROW_MAJOR,
                    LEFT,
                    // It names the triangle as it is stored.
                    if a.is_transposed { UPPER } else { LOWER },
                    order(a),
                    NON_UNIT,
                    m,
                    n,
                    one,
                    a.address,
                    m,
                    c.address,
                    n,
                ),
                Operation::Gemm if n == 1 => times_vector(a, order(a), b),
                Operation::Gemm if m == 1 => times_vector(b, PLAIN + TRANSPOSED - order(b), a),
                Operation::Gemm => transmute::<Function, Gemm<W>>(gemm)(
                    ROW_MAJOR,
                    order(a),
                    order(b),
                    m,
                    n,
                    k,
                    one,
                    a.address,
                    pitch(a),
                    b.address,
                    pitch(b),
                    beta,
                    c.address,
                    n,
                ),
                Operation::Copy => copy(a),
                // It has no sum that transposes, so one input is copied and the other added.
                Operation::Geam => {
                    let (first, second) = if b.is_transposed { (b, a) } else { (a, b) };
                    copy(first);
                    let axpy = transmute::<Function, Axpy<W>>(axpy);
                    let [lines, len, step] = if second.is_transposed { [m, n, m] } else { [1, m * n, 1] };
                    for line in 0..lines as usize {
                        let size = call.element.size() as usize;
                        axpy(
                            len,
                            one,
                            second.address.add(line * size),
                            step,
                            c.address.add(line * n as usize * size),
                            1,
                        );
                    }
                }
            }
        }
    }
}

impl Peer for OpenBlas {
    fn name(&self) -> &'static str {
        "OpenBLAS"
    }

    fn supports(&self, _: Operation, element: ElementType) -> bool {
        !element.is_half()
    }

    fn has_routines(&self) -> bool {
        true
    }

    fn takes_threads(&self) -> bool {
        false
    }

    unsafe fn run(&self, call: &Call) {
        let beta = call.beta;
        // SAFETY: the caller's.
        unsafe {
            match call.element {
                ElementType::F64 => self.run_with(call, 1.0, beta),
                ElementType::C32 => self.run_with(call, &c32::ONE, &c32::from(beta as f32)),
                ElementType::C64 => self.run_with(call, &c64::ONE, &c64::from(beta)),
                _ => self.run_with(call, 1.0f32, beta as f32),
            }
        }
    }
}
