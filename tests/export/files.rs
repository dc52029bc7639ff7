//! How `--out` treats what is already there.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use tempfile::tempdir;

use crate::common::{BINARY, Finished, Program, p2pfuzz, write_file};

const SCHEDULE: &str = "ranks 1\n\nrank 0:\n  buf a f32[4]\n";

fn export_to(out: impl AsRef<Path>) -> Finished {
    p2pfuzz(["export", "-", "--to", "p2p", "--out"]).arg(out.as_ref()).stdin(SCHEDULE).run()
}

#[test]
fn a_write_that_fails_leaves_the_old_file() {
    let dir = tempdir().unwrap();
    let out = write_file(&dir, "repro.py", "old");
    let with_small_files = r#"trap '' XFSZ; ulimit -f 1; exec "$@""#;
    Program::new("sh")
        .args(["-c", with_small_files, "sh", BINARY, "export", "-", "--to", "torch", "--out"])
        .arg(&out)
        .stdin(SCHEDULE)
        .run()
        .exits(2)
        .logs("repro.py: File too large");
    assert_eq!(fs::read_to_string(out).unwrap(), "old");
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_link_stays_a_link_and_its_file_keeps_its_permissions() {
    let dir = tempdir().unwrap();
    let (link, file) = (dir.path().join("link"), dir.path().join("file"));
    symlink("file", &link).unwrap();
    export_to(&link).exits(0);
    assert_eq!(fs::read_to_string(&file).unwrap(), SCHEDULE);

    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o700)).unwrap();
    export_to(&link).exits(0);
    assert!(link.is_symlink());
    assert_eq!(fs::read_to_string(&file).unwrap(), SCHEDULE);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn streams_are_written_to_and_not_replaced() {
    assert_eq!(export_to("/dev/stdout").exits(0).stdout, SCHEDULE);
    export_to("/dev/null").exits(0);
    export_to("/dev/full").exits(2).logs("No space left");
}

#[test]
fn a_folder_or_a_cycle_of_links_is_refused() {
    let dir = tempdir().unwrap();
    export_to(&dir).exits(2).logs("is a directory");
    let link = dir.path().join("link");
    symlink("link", &link).unwrap();
    export_to(link).exits(2).logs("symbolic links");
}
