//! NVIDIA's driver: its functions and their errors, and the objects that it hands out.

mod codes;
pub mod context;
pub mod event;
#[cfg(forward_driver)]
mod forwarders;
pub mod functions;
pub mod library;
pub mod pinned;
pub mod stream;
pub mod types;

pub use self::codes::check;

/// Calls one of the driver's [`functions`], and yields a `Result`. For use in an `unsafe` block.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        use $crate::backend::gpu::driver::{check, functions};
        check(stringify!($name), functions::$name($($argument),*))
    }};
}
pub(crate) use call;
