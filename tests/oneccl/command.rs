//! `run` on stored schedules, and on installs that lack something.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::common::{case, ccl_root, p2pfuzz};
use crate::run;

#[test]
#[ignore = "needs oneCCL"]
fn the_unbatched_halo_exchange_passes() {
    for transport in ["ofi", "mpi"] {
        run(case("b60-3-halo-single"), transport).run().exits(0);
    }
}

#[test]
#[ignore = "needs oneCCL"]
fn a_racy_schedule_is_refused() {
    run(case("b60-2-shared-buffer-batched"), "ofi")
        .run()
        .exits(2)
        .logs("verdict on oneccl is race");
}

#[test]
#[ignore = "needs oneCCL"]
fn a_missing_compiler_or_device_is_named() {
    let halo = || run(case("b60-3-halo-single"), "ofi");
    let cache = tempfile::tempdir().unwrap();
    let no_compiler =
        halo().env("XDG_CACHE_HOME", cache.path()).env("PATH", "/nowhere").env("CXX", "");
    no_compiler.run().exits(3).logs("apt install g++").logs("PATH=/nowhere");
    let no_devices = ("ONEAPI_DEVICE_SELECTOR", "!*:*");
    halo().env(no_devices.0, no_devices.1).run().exits(3).logs("install intel-opencl-rt");
    let on_gpus = p2pfuzz(["run", &case("b60-3-halo-single"), "--backend", "oneccl", "--ccl-root"]);
    on_gpus
        .arg(ccl_root())
        .env(no_devices.0, no_devices.1)
        .run()
        .exits(3)
        .logs("no Level Zero GPU");
}

#[test]
fn a_prefix_that_intels_libraries_cannot_take_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let config = "#define CCL_MAJOR_VERSION 2021\n#define CCL_MINOR_VERSION 16\n\
                  #define CCL_UPDATE_VERSION 1";
    for (name, cause) in [("a b", "has a space"), ("a:b", "has a `:`")] {
        for (file, content) in [
            ("lib/libccl.so.1", ""),
            ("lib/libsycl.so.8", ""),
            ("include/oneapi/ccl/config.h", config),
            ("include/sycl/version.hpp", "#define __LIBSYCL_MAJOR_VERSION 8"),
        ] {
            let file = dir.path().join(name).join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, content).unwrap();
        }
        let run = p2pfuzz(["run", &case("b60-3-halo-single"), "--backend", "oneccl"]);
        let run = run.args(["--device", "cpu", "--ccl-root"]).arg(dir.path().join(name));
        run.run().exits(3).logs(cause);
    }
}

#[test]
#[ignore = "needs oneCCL"]
fn headers_of_another_release_are_refused() {
    let (real, mixed) = (ccl_root(), tempfile::tempdir().unwrap());
    let config = "include/oneapi/ccl/config.h";
    let mut real_dir = Path::new(&real).to_owned();
    let mut mixed_dir = mixed.path().to_owned();
    for part in Path::new(config) {
        fs::create_dir_all(&mixed_dir).unwrap();
        for entry in real_dir.read_dir().unwrap().flatten().filter(|e| e.file_name() != part) {
            symlink(entry.path(), mixed_dir.join(entry.file_name())).unwrap();
        }
        real_dir.push(part);
        mixed_dir.push(part);
    }
    let header = fs::read_to_string(real_dir).unwrap();
    fs::write(mixed_dir, header.replace("CCL_MINOR_VERSION ", "CCL_MINOR_VERSION 9\n//")).unwrap();

    let run =
        p2pfuzz(["run", &case("b60-3-halo-single"), "--backend", "oneccl", "--device", "cpu"]);
    let run = run.arg("--ccl-root").arg(mixed.path()).env("XDG_CACHE_HOME", mixed.path());
    run.run().exits(3).logs("are oneCCL 2021.9.1's").logs("install oneccl-devel==2021.16.1");
}
