//! The driver, loaded as a shared library, against the Level Zero specification.

mod devices;
mod events;
mod kernels;
mod memory;
mod ordering;
mod ze;

use std::env;
use std::process::{Command, Output};

/// Runs `body` in a process of its own, since it is expected to end that process.
fn in_own_process(body: impl FnOnce()) -> Output {
    const IS_CHILD: &str = "EMULATOR_TEST_CHILD";
    if env::var_os(IS_CHILD).is_some() {
        body();
        std::process::exit(0);
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", &test]).env(IS_CHILD, "1").output().unwrap()
}

fn assert_refused(output: &Output, what: &str) {
    let line = format!("{}{what}\n", p2pfuzz_emulator::REFUSAL_PREFIX);
    assert_eq!(String::from_utf8_lossy(&output.stderr), line);
    assert_eq!(output.status.code(), Some(p2pfuzz_emulator::REFUSAL_EXIT_CODE));
}
