//! Why a call was refused, or failed.

use std::fmt;

/// What went wrong, with the numbers, the operand where it is known, and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
    /// Whether the call had already written some of C, or queued work that does.
    pub(crate) wrote_c: bool,
    /// Whether the driver refused a tensor map, so that a plan without TMA may work.
    pub(crate) refused_tensor_map: bool,
}

/// The kinds of [`Error`], for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A layout or a range reaches outside its buffer or view.
    OutOfBounds,
    /// Two elements of a mutable view are the same memory.
    Overlap,
    /// The operands' shapes, or their numbers of batch entries, do not agree.
    Mismatch,
    /// A size is beyond what the library or the address space can take.
    TooLarge,
    /// A pointer, stream, setting or environment variable has no meaning for the call.
    InvalidArgument,
    /// There is no driver, or no GPU that can run the kernels.
    NoGpu,
    /// The host or the GPU has too little memory. C is as it was.
    OutOfMemory,
    /// The driver reported another failure. The message says so if some of C was already written.
    Driver,
    /// A tuning file or a list of shapes cannot be read or written, or is damaged.
    File,
}

impl Error {
    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        if self.wrote_c { ErrorKind::Driver } else { self.kind }
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        Self { kind, message: message.to_string().into(), wrote_c: false, refused_tensor_map: false }
    }

    /// The same failure, with the `context` that it came in before its message.
    #[cfg(feature = "gpu")]
    pub(crate) fn within(self, context: fmt::Arguments<'_>) -> Self {
        Self { message: format!("{context}: {}", self.message).into(), ..self }
    }

    /// The same failure, as the refusal of a tensor map.
    #[cfg(feature = "gpu")]
    pub(crate) fn in_tensor_map(self) -> Self {
        Self { refused_tensor_map: true, ..self }
    }

    /// The same failure, in a call that `wrote_c` or did not.
    #[cfg(feature = "gpu")]
    pub(crate) fn with_wrote_c(self, wrote_c: bool) -> Self {
        Self { wrote_c, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.message, if self.wrote_c { ". Some of C was already written" } else { "" })
    }
}

impl std::error::Error for Error {}

/// An [`Error`] of a kind, with a formatted message.
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)*))
    };
}

/// Returns an [`error!`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($error:tt)*) => {
        if !$condition {
            return Err($crate::error::error!($($error)*));
        }
    };
}
pub(crate) use error;
pub(crate) use require;

/// `len` default values, or an error where `vec!` would end the process.
pub(crate) fn try_filled<T: Clone + Default>(len: usize, purpose: &str) -> Result<Vec<T>, Error> {
    let mut values = Vec::new();
    let bytes = len as u128 * size_of::<T>() as u128;
    require!(
        values.try_reserve_exact(len).is_ok(),
        OutOfMemory,
        "cannot get {bytes} bytes of host memory {purpose}; free some, or work in smaller parts"
    );
    values.resize(len, T::default());
    Ok(values)
}
