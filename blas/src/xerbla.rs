//! Reports a bad argument through the program's own handler, which is looked up then, since most programs have none.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::{self, Write};
use std::mem::transmute;

// A linker exports a program's handlers only if some library refers to them. A weak reference needs none to exist.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
std::arch::global_asm!(
    ".weak xerbla_, xerbla_64_, cblas_xerbla, cblas_xerbla_64, cblas_xerbla64_",
    ".pushsection .data.rel.ro.oxgemm_handlers, \"awR\"",
    ".balign 8",
    ".quad xerbla_, xerbla_64_, cblas_xerbla, cblas_xerbla_64, cblas_xerbla64_",
    ".popsection",
);

/// What the caller's symbol says of its handler.
#[derive(Clone, Copy)]
pub struct Handler {
    pub is_cblas: bool,
    /// Those to try, each with whether its integers have 64 bits.
    pub symbols: &'static [(&'static CStr, bool)],
}

fn find(symbol: &CStr) -> Option<*mut c_void> {
    #[cfg(unix)]
    // SAFETY: the name ends with a zero.
    return Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) }).filter(|address| !address.is_null());
    #[cfg(not(unix))]
    None
}

impl Handler {
    /// Says that the argument of a `routine` at that `position` is bad. The handler need not return, so nothing here needs dropping.
    #[cold]
    pub unsafe fn report(self, routine: &str, position: u8) {
        let (mut name, prefix) = ([0u8; 32], if self.is_cblas { "cblas_" } else { "" });
        let len = (prefix.len() + routine.len()).max(6);
        let _ = write!(&mut name[..], "{prefix}{routine:<0$}", len - prefix.len());
        if !self.is_cblas {
            name.make_ascii_uppercase();
        }
        let Some((handler, is_wide)) =
            self.symbols.iter().find_map(|&(symbol, is_wide)| Some((find(symbol)?, is_wide)))
        else {
            let name = str::from_utf8(&name[..len]).unwrap_or(routine).trim_end();
            let _ = writeln!(io::stderr(), " ** On entry to {name} parameter number {position:2} had an illegal value");
            return;
        };
        let (name, wide, narrow) = (name.as_ptr().cast::<c_char>(), i64::from(position), c_int::from(position));
        if self.is_cblas {
            // Netlib's handlers renumber a row-major call's arguments if this is set. Ours already have their own numbers.
            find(c"RowMajorStrg").inspect(|flag| flag.cast::<c_int>().write(0));
            type Cblas<Int> = unsafe extern "C" fn(Int, *const c_char, *const c_char, ...);
            match is_wide {
                true => transmute::<*mut c_void, Cblas<i64>>(handler)(wide, name, c"".as_ptr()),
                false => transmute::<*mut c_void, Cblas<c_int>>(handler)(narrow, name, c"".as_ptr()),
            }
        } else {
            let position: *const c_void = if is_wide { (&raw const wide).cast() } else { (&raw const narrow).cast() };
            transmute::<*mut c_void, unsafe extern "C" fn(*const c_char, *const c_void, usize)>(handler)(
                name, position, len,
            );
        }
    }
}
