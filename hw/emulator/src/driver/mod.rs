//! The Level Zero entry points, under the specification's names.
//!
//! A handle is a reference to the object behind it. A call that creates one hands out a `Box`, and
//! the call that destroys it takes the `Box` back. As with a real driver and no validation layer,
//! a caller that passes a dangling handle or pointer gets undefined behaviour. That is the safety
//! condition of every `unsafe` entry point.

#![allow(non_snake_case)]

mod abi;
mod allocation;
mod command;
mod delays;
mod device;
mod engine;
mod event;
mod flag;
mod init;
mod kernel;
mod list;
mod loader;
mod memory;
mod os;
mod progress;
mod queue;
mod spirv;
#[path = "../structures.rs"]
mod structures;
mod topology;
mod unsupported;

use std::ffi::{CStr, c_char};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::{env, fmt};

use crate::{Fault, Machine, REFUSAL_EXIT_CODE, REFUSAL_PREFIX, SEED_VARIABLE, VARIABLE};

static MACHINE: OnceLock<Machine> = OnceLock::new();

fn machine() -> &'static Machine {
    MACHINE.get_or_init(|| {
        let machine = env::var(VARIABLE).unwrap_or_default();
        let seed = env::var(SEED_VARIABLE).map(|seed| format!(",seed={seed}")).unwrap_or_default();
        parse_machine(&(machine + &seed))
    })
}

/// Takes the place of the environment variable, if it comes before any other call.
#[unsafe(no_mangle)]
unsafe extern "C" fn p2pfuzzEmulatorConfigure(text: *const c_char) {
    // SAFETY: the caller passes a C string.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    MACHINE.get_or_init(|| parse_machine(&text));
}

fn parse_machine(text: &str) -> Machine {
    text.parse().unwrap_or_else(|setting| refuse(format_args!("`{setting}` in {VARIABLE}")))
}

fn has_fault(fault: Fault) -> bool {
    machine().faults.contains(&fault)
}

/// Names what isn't emulated, and ends the process. An error code would not do: a caller that
/// ignored it would go on to a wrong result, and be blamed for that.
fn refuse(what: impl fmt::Display) -> ! {
    os::print_line(&format!("{REFUSAL_PREFIX}{what}"));
    os::exit(REFUSAL_EXIT_CODE)
}

/// A panic aborts the process, so no mutex is ever poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic aborts")
}
