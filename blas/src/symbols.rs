//! The exported symbols: each routine's arguments are listed once, and decoded for Fortran and CBLAS, with 32- and 64-bit integers.
//!
//! Fortran's hidden lengths of strings follow the last argument. C callers leave them out, so they are not declared.

use std::ffi::{c_char, c_int};

use oxgemm::{c32, c64};

use crate::call::Symbol;
use crate::routines::general::{gemm, gemm_batch_strided, gemmt, omatcopy};
use crate::routines::rank_k::{rank_2k, rank_k};
use crate::routines::symmetric::symm;
use crate::routines::triangular::triangular;
use crate::xerbla::Handler;

/// The letter for a `value` of one of CBLAS's enumerations, which has these `letters` from the `first` value on.
fn letter_for(value: c_int, first: c_int, letters: &[u8]) -> u8 {
    usize::try_from(value.wrapping_sub(first)).ok().and_then(|place| letters.get(place)).map_or(0, |&letter| letter)
}

/// The C type of an argument of some kind, in a convention, for integers, elements and their real parts of these types.
#[rustfmt::skip]
macro_rules! declared {
    ($_:ident input, $int:ty, $element:ty, $real:ty) => { *const $element };
    ($_:ident output, $int:ty, $element:ty, $real:ty) => { *mut $element };
    (fortran int, $int:ty, $element:ty, $real:ty) => { *const $int };
    (fortran scalar, $int:ty, $element:ty, $real:ty) => { *const $element };
    (fortran real, $int:ty, $element:ty, $real:ty) => { *const $real };
    (fortran $letter:ident, $int:ty, $element:ty, $real:ty) => { *const c_char };
    ($_:ident int, $int:ty, $element:ty, $real:ty) => { $int };
    (complex_cblas scalar, $int:ty, $element:ty, $real:ty) => { *const $element };
    ($_:ident scalar, $int:ty, $element:ty, $real:ty) => { $real };
    ($_:ident real, $int:ty, $element:ty, $real:ty) => { $real };
    ($_:ident $enumeration:ident, $int:ty, $element:ty, $real:ty) => { c_int };
}

/// Such an argument as the routines take it: a pointer, an `i64`, an element or an upper-case letter.
#[rustfmt::skip]
macro_rules! decoded {
    ($_:ident input $value:ident) => { $value };
    ($_:ident output $value:ident) => { $value };
    (fortran int $value:ident) => { i64::from(*$value) };
    (fortran scalar $value:ident) => { *$value };
    (fortran real $value:ident) => { (*$value).into() };
    (fortran $letter:ident $value:ident) => { $value.cast::<u8>().read().to_ascii_uppercase() };
    ($_:ident int $value:ident) => { i64::from($value) };
    (complex_cblas scalar $value:ident) => { *$value };
    ($_:ident scalar $value:ident) => { $value };
    ($_:ident real $value:ident) => { $value.into() };
    ($_:ident order $value:ident) => { letter_for($value, 101, b"RC") };
    ($_:ident trans $value:ident) => { letter_for($value, 111, b"NTCR") };
    ($_:ident uplo $value:ident) => { letter_for($value, 121, b"UL") };
    ($_:ident diag $value:ident) => { letter_for($value, 131, b"NU") };
    ($_:ident side $value:ident) => { letter_for($value, 141, b"LR") };
}

/// Exports one function under each of some names. It takes an order first if it has a name for that.
macro_rules! export {
    ([$($before:literal $after:literal),*] $handler:expr, $signature:tt) => {$(
        export!($before $after $handler, $signature);
    )*};
    (
        $before:literal $after:literal $handler:expr,
        ($convention:ident, $int:ty, $routine:expr, $element:ty, $real:ty, $function:path, [$($order:ident)?], ($($name:ident: $kind:ident),*))
    ) => {
        const _: () = {
            #[unsafe(export_name = concat!($before, $routine, $after))]
            #[allow(clippy::useless_conversion, reason = "the integers may have 64 bits already")]
            unsafe extern "C" fn symbol(
                $($order: declared!($convention order, $int, $element, $real),)?
                $($name: declared!($convention $kind, $int, $element, $real)),*
            ) {
                const SYMBOL: Symbol = Symbol { routine: $routine, has_order: !stringify!($($order)?).is_empty(), handler: $handler };
                let order = [$(decoded!($convention order $order),)? b'C'][0];
                SYMBOL.call(order, |order| $function(order, $(decoded!($convention $kind $name)),*));
            }
        };
    };
}

const FORTRAN: Handler = Handler { is_cblas: false, symbols: &[(c"xerbla_", false)] };
const FORTRAN_64: Handler = Handler { is_cblas: false, symbols: &[(c"xerbla_64_", true), (c"xerbla_", false)] };
const CBLAS: Handler = Handler { is_cblas: true, symbols: &[(c"cblas_xerbla", false)] };
const CBLAS_64: Handler = Handler {
    is_cblas: true,
    symbols: &[(c"cblas_xerbla_64", true), (c"cblas_xerbla64_", true), (c"cblas_xerbla", false)],
};

/// Exports a routine of one type, under the names that Netlib, OpenBLAS, MKL, and PyPI's NumPy and SciPy give it.
macro_rules! with_every_name {
    ($cblas:ident, $routine:expr, $element:ty, $real:ty, $function:path, $order:tt, $arguments:tt) => {
        export!(["" "_", "scipy_" "_"] FORTRAN, (fortran, i32, $routine, $element, $real, $function, $order, $arguments));
        export!(["" "_64_", "scipy_" "_64_"] FORTRAN_64, (fortran, i64, $routine, $element, $real, $function, $order, $arguments));
        export!(["cblas_" "", "scipy_cblas_" ""] CBLAS, ($cblas, i32, $routine, $element, $real, $function, [order], $arguments));
        export!(
            ["cblas_" "64_", "cblas_" "_64", "scipy_cblas_" "64_"] CBLAS_64,
            ($cblas, i64, $routine, $element, $real, $function, [order], $arguments)
        );
    };
}

/// Exports each routine for the types with these letters. Brackets after its function hold `order` if Fortran has one too.
#[rustfmt::skip]
macro_rules! routines {
    ($($($letter:ident)+: $name:literal = $function:path, $order:tt $arguments:tt;)*) => {
        $($(routines!($letter $name, $function, $order, $arguments);)+)*
    };
    (s $name:literal, $($rest:tt)*) => { with_every_name!(cblas, concat!("s", $name), f32, f32, $($rest)*); };
    (d $name:literal, $($rest:tt)*) => { with_every_name!(cblas, concat!("d", $name), f64, f64, $($rest)*); };
    (c $name:literal, $($rest:tt)*) => { with_every_name!(complex_cblas, concat!("c", $name), c32, f32, $($rest)*); };
    (z $name:literal, $($rest:tt)*) => { with_every_name!(complex_cblas, concat!("z", $name), c64, f64, $($rest)*); };
}

routines! {
    s d c z: "gemm" = gemm, []
        (transa: trans, transb: trans, m: int, n: int, k: int, alpha: scalar, a: input, lda: int, b: input, ldb: int,
         beta: scalar, c: output, ldc: int);
    s d c z: "symm" = symm::<_, false>, []
        (side: side, uplo: uplo, m: int, n: int, alpha: scalar, a: input, lda: int, b: input, ldb: int,
         beta: scalar, c: output, ldc: int);
    c z: "hemm" = symm::<_, true>, []
        (side: side, uplo: uplo, m: int, n: int, alpha: scalar, a: input, lda: int, b: input, ldb: int,
         beta: scalar, c: output, ldc: int);
    s d c z: "syrk" = rank_k::<_, false>, []
        (uplo: uplo, trans: trans, n: int, k: int, alpha: scalar, a: input, lda: int, beta: scalar, c: output, ldc: int);
    c z: "herk" = rank_k::<_, true>, []
        (uplo: uplo, trans: trans, n: int, k: int, alpha: real, a: input, lda: int, beta: real, c: output, ldc: int);
    s d c z: "syr2k" = rank_2k::<_, false>, []
        (uplo: uplo, trans: trans, n: int, k: int, alpha: scalar, a: input, lda: int, b: input, ldb: int,
         beta: scalar, c: output, ldc: int);
    c z: "her2k" = rank_2k::<_, true>, []
        (uplo: uplo, trans: trans, n: int, k: int, alpha: scalar, a: input, lda: int, b: input, ldb: int,
         beta: real, c: output, ldc: int);
    s d c z: "trmm" = triangular::<_, false>, []
        (side: side, uplo: uplo, transa: trans, diag: diag, m: int, n: int, alpha: scalar, a: input, lda: int,
         b: output, ldb: int);
    s d c z: "trsm" = triangular::<_, true>, []
        (side: side, uplo: uplo, transa: trans, diag: diag, m: int, n: int, alpha: scalar, a: input, lda: int,
         b: output, ldb: int);
    s d c z: "gemmt" = gemmt, []
        (uplo: uplo, transa: trans, transb: trans, n: int, k: int, alpha: scalar, a: input, lda: int, b: input, ldb: int,
         beta: scalar, c: output, ldc: int);
    s d c z: "gemmtr" = gemmt, []
        (uplo: uplo, transa: trans, transb: trans, n: int, k: int, alpha: scalar, a: input, lda: int, b: input, ldb: int,
         beta: scalar, c: output, ldc: int);
    s d c z: "omatcopy" = omatcopy, [order]
        (trans: trans, rows: int, cols: int, alpha: scalar, a: input, lda: int, b: output, ldb: int);
    s d c z: "gemm_batch_strided" = gemm_batch_strided, []
        (transa: trans, transb: trans, m: int, n: int, k: int, alpha: scalar, a: input, lda: int, stridea: int,
         b: input, ldb: int, strideb: int, beta: scalar, c: output, ldc: int, stridec: int, batch_size: int);
}
