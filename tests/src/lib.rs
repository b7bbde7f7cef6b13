//! The docs whose examples are tests too.
//!
//! This crate is internal: it is exempt from oxgemm's compatibility promise.

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "gpu", feature = "interop"))]
#[doc = include_str!("../../docs/guide.md")]
#[doc = include_str!("../../docs/tuning.md")]
struct Guide;

#[cfg(all(doctest, feature = "gpu", feature = "interop"))]
#[doc = include_str!("../tests/release_1/docs.md")]
struct Release1;
