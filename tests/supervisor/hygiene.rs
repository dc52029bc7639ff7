//! Nothing outlives the tool.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::common::{case, p2pfuzz, write_file};
use crate::leftovers::Leftovers;

#[test]
fn even_a_process_that_hides_and_ignores_signals_ends_with_the_tool() {
    let dir = tempfile::tempdir().unwrap();
    let script = "#!/bin/sh\ntrap '' INT TERM HUP\n(setsid sleep 900 &)\nsleep 900\n";
    let python = write_file(&dir, "python", script);
    fs::set_permissions(&python, Permissions::from_mode(0o755)).unwrap();
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let leftovers = Leftovers::new();
        let run =
            p2pfuzz(["run", &case("batch-recv-first"), "--backend", "torch:gloo", "--python"]);
        let tool = leftovers.track(run.arg(&python)).spawn();
        leftovers.wait_for(2, |_, words| words == "sleep 900");
        tool.signal(signal);
        assert!(!tool.wait().status.success());
        leftovers.assert_none_soon();
    }
}
