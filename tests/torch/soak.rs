//! A slice of `just soak`.

use std::time::Duration;

use crate::common::{BINARY, Program, root};

#[test]
#[ignore = "needs torch"]
fn a_slice_of_the_soak_test_passes() {
    let out = tempfile::tempdir().unwrap();
    let options = "--backend gloo --time 30 --known-time 20 --disturbances 3 --out";
    let soak = Program::new(root().join("scripts/soak")).arg(BINARY).args(options.split(' '));
    soak.arg(out.path()).timeout(Duration::from_secs(600)).run().exits(0).prints("passed");
}
