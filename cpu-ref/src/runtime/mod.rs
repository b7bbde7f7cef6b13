//! What a call takes from the process: threads, memory, and the sizes of the caches.

pub mod caches;
pub mod fork;
mod helpers;
pub mod pool;
pub mod threads;
pub mod workspace;
