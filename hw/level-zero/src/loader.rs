//! Finding and opening the loader.

use std::error::Error as _;
use std::path::{Path, PathBuf};

use libloading::Library;

use crate::error::{call, list};
use crate::{Driver, Error, Status, raw};

const FILE_NAMES: [&str; 2] = ["libze_loader.so.1", "libze_loader.so"];

/// The Level Zero loader. It stays mapped for good, since drivers leave threads and exit handlers.
#[derive(Debug)]
pub struct Loader {
    api: &'static raw::Api,
    path: PathBuf,
}

impl Loader {
    /// Opens the loader that the dynamic linker finds.
    pub fn find() -> Result<Self, Error> {
        Self::first_of(&FILE_NAMES.map(Path::new))
    }

    /// Opens the loader at `path`, which runs that library's code.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::first_of(&[path])
    }

    fn first_of(paths: &[&Path]) -> Result<Self, Error> {
        let mut tried = Vec::new();
        for &path in paths {
            // SAFETY: a loader's initializers ask nothing of the process.
            match unsafe { Library::new(path) } {
                Ok(library) => {
                    // SAFETY: a library that exports Level Zero's names is taken to implement them.
                    let api = unsafe { raw::Api::load(Box::leak(Box::new(library))) };
                    return Ok(Self { api: Box::leak(Box::new(api)), path: path.to_owned() });
                }
                Err(error) => tried.push(match error.source() {
                    Some(reason) => reason.to_string(),
                    None => format!("{}: {error}", path.display()),
                }),
            }
        }
        Err(Error::NoLoader(tried))
    }

    /// The name or path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Starts the GPU drivers. A machine without a usable GPU has none.
    pub fn drivers(&self) -> Result<Vec<Driver>, Error> {
        // SAFETY: takes no pointers, and may be called again.
        match unsafe { call!(self.api, zeInit(raw::ZE_INIT_FLAG_GPU_ONLY)) } {
            Err(Error::Call { status: Status(raw::ZE_RESULT_ERROR_UNINITIALIZED), .. }) => {
                return Ok(Vec::new());
            }
            started => started?,
        }
        // SAFETY: `list!` passes room for as many handles as it asks for.
        let handles: Vec<raw::ze_handle_t> = unsafe { list!(self.api, zeDriverGet()) }?;
        if handles.iter().any(|handle| handle.is_null()) {
            return Err(Error::Unwritten("zeDriverGet"));
        }
        Ok(handles.into_iter().map(|handle| Driver { api: self.api, handle }).collect())
    }
}
