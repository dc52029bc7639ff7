//! Finding oneCCL, and what it needs, on this machine.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use crate::Error;

const LIBRARY: &str = "lib/libccl.so.1";
const CONFIG_HEADER: &str = "include/oneapi/ccl/config.h";
const ONEAPI: &str = "/opt/intel/oneapi";
const ADVICE: &str = "install it with `just hw-setup`, or with `pip install oneccl==2021.16.1 \
    oneccl-devel==2021.16.1 intel-sycl-rt==2025.2.1 intel-opencl-rt==2025.2.1`, or give its \
    prefix with --ccl-root";

/// A release of oneCCL, such as 2021.16.1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Release(pub [u32; 3]);

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, update] = self.0;
        write!(f, "{major}.{minor}.{update}")
    }
}

/// oneCCL with its headers and a SYCL runtime: a pip or conda prefix, or a part of oneAPI.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Install {
    root: PathBuf,
    release: Release,
    sycl_root: PathBuf,
    sycl_library: String,
}

impl Install {
    /// The install at `root`, or else at `CCL_ROOT`, or else the first whole one among
    /// `.hw/oneccl`, the prefixes of Python, and oneAPI.
    pub fn find(root: Option<&Path>) -> Result<Self, Error> {
        let named = root.map(PathBuf::from).or_else(|| variable("CCL_ROOT"));
        let candidates = match &named {
            Some(root) if root.join("ccl/latest").exists() => vec![root.join("ccl/latest")],
            Some(root) => vec![root.clone()],
            None => usual_places(),
        };
        let mut looked = String::new();
        for candidate in candidates {
            match Self::at(&candidate) {
                Ok(install) => return Ok(install),
                Err(lack) => looked += &format!("\n  {}: {lack}", candidate.display()),
            }
        }
        let place = if root.is_none() && named.is_some() { " at CCL_ROOT" } else { "" };
        Err(Error::Missing(format!("no usable oneCCL{place}; {ADVICE}. Looked in:{looked}")))
    }

    fn at(root: &Path) -> Result<Self, String> {
        let root = root.canonicalize().ok().filter(|root| root.join(LIBRARY).exists());
        let root = root.ok_or_else(|| format!("no {LIBRARY}"))?;
        let version = |part| defined(&root.join(CONFIG_HEADER), &format!("CCL_{part}_VERSION"));
        let [Some(major), Some(minor), Some(update)] = ["MAJOR", "MINOR", "UPDATE"].map(version)
        else {
            return Err(format!(
                "the library but no {CONFIG_HEADER}; install oneccl-devel of the same version"
            ));
        };
        let with_sycl = |prefix: PathBuf| {
            let major =
                defined(&prefix.join("include/sycl/version.hpp"), "__LIBSYCL_MAJOR_VERSION")?;
            let library = format!("libsycl.so.{major}");
            prefix.join("lib").join(&library).exists().then_some((prefix, library))
        };
        let (sycl_root, sycl_library) = (companions(&root, "CMPLR_ROOT", "compiler"))
            .find_map(with_sycl)
            .ok_or("no SYCL headers with a libsycl of their version; install intel-sycl-rt")?;
        Ok(Self { root, release: Release([major, minor, update]), sycl_root, sycl_library })
    }

    /// Its prefix, as an absolute path.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The release of its headers. [`Library::load`](crate::Library::load) holds the library to it.
    pub fn release(&self) -> Release {
        self.release
    }

    /// The prefix of the Intel MPI that goes with it, which also has its libfabric.
    pub fn mpi_root(&self) -> Option<PathBuf> {
        let has_mpi = |prefix: &PathBuf| prefix.join("lib/libmpi.so.12").exists();
        companions(&self.root, "I_MPI_ROOT", "mpi").find(has_mpi)
    }

    /// The OpenCL driver that makes the CPU a SYCL device.
    pub fn cpu_driver(&self) -> Option<PathBuf> {
        Some(self.sycl_root.join("lib/libintelocl.so")).filter(|driver| driver.exists())
    }

    /// The folders from which it loads libraries at run time.
    pub fn library_dirs(&self) -> Vec<PathBuf> {
        let mut dirs = vec![self.root.join("lib"), self.sycl_root.join("lib")];
        if let Some(mpi) = self.mpi_root() {
            dirs.extend(["lib", "opt/mpi/libfabric/lib"].map(|dir| mpi.join(dir)));
        }
        let parts = ["umf", "tbb", "tcm"].into_iter();
        dirs.extend(parts.filter_map(|part| Some(oneapi_part(&self.root, part)?.join("lib"))));
        dirs.retain(|dir| dir.is_dir());
        without_repeats(dirs)
    }

    /// What a C++ compiler needs after the source file, to build against it.
    pub fn compiler_arguments(&self) -> Vec<OsString> {
        let words = ["-std=c++17", "-w", "-DCCL_ENABLE_SYCL", "-DCCL_ENABLE_ZE"];
        let mut arguments: Vec<OsString> = words.map(OsString::from).into();
        let includes = [self.root.join("include"), self.sycl_root.join("include")];
        for dir in without_repeats(includes.into()) {
            arguments.extend(["-I".into(), dir.into()]);
        }
        // As DT_RPATH, which comes before LD_LIBRARY_PATH and any other oneCCL on it.
        arguments.push("-Wl,--disable-new-dtags".into());
        for dir in without_repeats(vec![self.root.join("lib"), self.sycl_root.join("lib")]) {
            let rpath = ["-Xlinker".into(), "-rpath".into(), "-Xlinker".into(), dir.clone().into()];
            arguments.extend(rpath.into_iter().chain(["-L".into(), dir.into()]));
        }
        arguments.extend(["-l:libccl.so.1".into(), format!("-l:{}", self.sycl_library).into()]);
        arguments
    }

    pub(crate) fn sycl_library(&self) -> &str {
        &self.sycl_library
    }

    /// The files whose change makes a shim stale.
    pub(crate) fn key_files(&self) -> [PathBuf; 3] {
        let sycl = self.sycl_root.join("lib").join(&self.sycl_library);
        [self.root.join(LIBRARY), self.root.join(CONFIG_HEADER), sycl]
    }
}

/// The folder of libfabric's providers in the prefix of an Intel MPI. libfabric doesn't find pip's.
pub fn fabric_providers(mpi: &Path) -> Option<PathBuf> {
    let dirs = ["lib", "lib/libfabric", "opt/mpi/libfabric/lib/prov"].map(|dir| mpi.join(dir));
    dirs.into_iter().find(|dir| dir.join("libtcp-fi.so").exists())
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn usual_places() -> Vec<PathBuf> {
    let mut places = vec![env::current_dir().unwrap_or_default().join(".hw/oneccl")];
    let executable = env::current_exe().unwrap_or_default();
    let above = executable.ancestors().skip(1).map(|dir| dir.join(".hw/oneccl"));
    places.extend(above.filter(|place| place.exists()));
    places.extend(["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable));
    // A wheel puts the executable in its Python's `bin`.
    let programs = [Some(executable), crate::find_program("python3")].into_iter().flatten();
    let bins = programs.filter_map(|program| Some(program.parent()?.to_owned()));
    places.extend(bins.filter(|bin| bin.ends_with("bin")).filter_map(|b| Some(b.parent()?.into())));
    places.extend(variable("HOME").map(|home| home.join(".local")));
    places.push("/usr/local".into());
    places.push(variable("ONEAPI_ROOT").unwrap_or(ONEAPI.into()).join("ccl/latest"));
    without_repeats(places)
}

/// Where another of Intel's products may be, nearest first.
fn companions(root: &Path, root_variable: &str, part: &str) -> impl Iterator<Item = PathBuf> {
    [Some(root.to_owned()), variable(root_variable), oneapi_part(root, part)].into_iter().flatten()
}

/// `ONEAPI/part/latest`, for a root of the form `ONEAPI/ccl/VERSION`.
fn oneapi_part(root: &Path, part: &str) -> Option<PathBuf> {
    let product = root.parent().filter(|product| product.ends_with("ccl"))?;
    product.with_file_name(part).join("latest").canonicalize().ok()
}

fn defined(header: &Path, name: &str) -> Option<u32> {
    fs::read_to_string(header).ok()?.lines().find_map(|line| {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["#define", defined, value] if defined == name => value.parse().ok(),
            _ => None,
        }
    })
}

fn without_repeats(paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut seen = std::collections::HashSet::new();
    paths.into_iter().filter(|path| seen.insert(path.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "#define CCL_MAJOR_VERSION  2021\n#define CCL_MINOR_VERSION 15\n\
        #define CCL_UPDATE_VERSION 6\n";

    fn write(path: PathBuf, content: &str) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    #[test]
    fn each_missing_piece_of_a_oneapi_layout_is_named() {
        let oneapi = tempfile::tempdir().unwrap();
        let (ccl, compiler) =
            (oneapi.path().join("ccl/latest"), oneapi.path().join("compiler/latest"));
        let lack = || Install::find(Some(oneapi.path())).unwrap_err().to_string();
        assert!(lack().contains("no lib/libccl.so.1"));
        write(ccl.join(LIBRARY), "");
        assert!(lack().contains("install oneccl-devel of the same version"));
        write(ccl.join(CONFIG_HEADER), CONFIG);
        write(compiler.join("include/sycl/version.hpp"), "#define __LIBSYCL_MAJOR_VERSION 8");
        write(compiler.join("lib/libsycl.so.7"), "");
        assert!(lack().contains("no SYCL headers with a libsycl of their version"));
        write(compiler.join("lib/libsycl.so.8"), "");

        let install = Install::find(Some(oneapi.path())).unwrap();
        assert_eq!(install.release().to_string(), "2021.15.6");
        let libraries = [ccl, compiler].map(|part| part.join("lib").canonicalize().unwrap());
        assert_eq!(install.library_dirs()[..2], libraries);
    }
}
