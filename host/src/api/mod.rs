//! The builders and their settings.

pub mod decode_rows;
pub mod geam;
pub mod gemm;
pub mod quantize;
pub mod settings;
pub mod triangular;
