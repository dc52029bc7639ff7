//! What can go wrong, and the one way that raw calls become results.

use std::fmt;
use std::time::Duration;

use crate::raw;

/// A failure of the loader, a driver or a device.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// No loader could be opened. There is one line for each place tried.
    #[error("the Level Zero loader could not be opened:\n  {}", .0.join("\n  "))]
    NoLoader(Vec<String>),
    /// The loader doesn't export this function.
    #[error("the Level Zero loader has no {0}")]
    NoFunction(&'static str),
    /// A function returned an error.
    #[error("{function} returned {status}")]
    Call {
        /// Which function.
        function: &'static str,
        /// What it returned.
        status: Status,
    },
    /// This function returned success and left its output as it was.
    #[error("{0} reported success but returned nothing")]
    Unwritten(&'static str),
    /// A copy was still running after this long.
    #[error("a copy had not finished after {0:?}")]
    Timeout(Duration),
    /// An earlier copy of the context may still be running, so its memory is out of bounds.
    #[error("an earlier copy never finished")]
    Abandoned,
    /// The two ends of a copy differ in length, or one belongs to another context.
    #[error("a copy needs two allocations of one length, in the queue's context")]
    Incompatible,
}

/// A `ze_result_t` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub raw::ze_result_t);

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut results = raw::CONSTANTS.iter().filter(|(name, _)| name.starts_with("ZE_RESULT_"));
        match results.find(|&&(_, value)| value == self.0) {
            Some((name, value)) => write!(f, "{name} ({value:#x})"),
            None => write!(f, "{:#x}", self.0),
        }
    }
}

/// Calls an entry point of a [`raw::Api`], inside the caller's `unsafe` block.
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),* $(,)?)) => {
        match $api.$function.map(|function| function($($argument),*)) {
            None => Err($crate::Error::NoFunction(stringify!($function))),
            Some($crate::raw::ZE_RESULT_SUCCESS) => Ok(()),
            Some(status) => Err($crate::Error::Call {
                function: stringify!($function),
                status: $crate::Status(status),
            }),
        }
    };
}

/// Like [`call!`], for a function whose last parameter receives a new handle or allocation.
macro_rules! create {
    ($api:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let mut made: *mut std::ffi::c_void = std::ptr::null_mut();
        $crate::error::call!($api, $function($($argument,)* &mut made)).and_then(|()| {
            (!made.is_null()).then_some(made).ok_or($crate::Error::Unwritten(stringify!($function)))
        })
    }};
}

/// Like [`call!`], for a function whose last two parameters receive a count and that many items.
macro_rules! list {
    ($api:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let mut count = 0;
        $crate::error::call!($api, $function($($argument,)* &mut count, std::ptr::null_mut()))
            .and_then(|()| {
                let mut items = vec![Default::default(); count as usize];
                if count > 0 {
                    let out = items.as_mut_ptr();
                    $crate::error::call!($api, $function($($argument,)* &mut count, out))?;
                }
                items.truncate(count as usize);
                Ok(items)
            })
    }};
}

pub(crate) use {call, create, list};
