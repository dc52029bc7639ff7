//! Finding the dumps in a folder, and refusing what is no dump.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{Finished, p2pfuzz, write_file};
use crate::jobs::{dumps, files};

const NCCL_LOG: &str = "node0:41:41 [0] NCCL INFO Bootstrap: Using lo:127.0.0.1<0>\n";
const TRACE: &str =
    r#"{"schemaVersion": 1, "distributedInfo": {"pg_config": []}, "traceEvents": []}"#;

/// The stalled job, under other names.
fn copy(name_of: impl Fn(usize) -> String) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (rank, file) in files("stalled-rank").into_iter().enumerate() {
        let copy = folder.path().join(name_of(rank));
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, fs::read(file).unwrap()).unwrap();
    }
    folder
}

fn check(path: impl AsRef<Path>) -> Finished {
    p2pfuzz(["check", "--json"]).arg(path.as_ref()).run()
}

fn result(path: impl AsRef<Path>) -> Value {
    check(path).exits(1).json()["results"][0].take()
}

/// The stalled job, with `bytes` in place of rank 0's dump.
pub fn with_first(bytes: impl AsRef<[u8]>) -> TempDir {
    let folder = copy(|rank| format!("rank_{rank}"));
    write_file(&folder, "rank_0", bytes);
    folder
}

#[test]
fn dumps_are_found_under_any_name_and_among_other_files() {
    for name in ["#", "_dump_#", "job7-rank00#.pkl", "trace_#_of_4", "node#/comm/rank_#"] {
        let folder = copy(|rank| name.replace('#', &rank.to_string()));
        write_file(&folder, "nccl.log.0", NCCL_LOG);
        write_file(&folder, "stderr_5", "");
        write_file(&folder, "trace_1.json", TRACE);
        write_file(&folder, "config_2.json", "{}");
        write_file(&folder, "optimizer_9.pkl", b"\x80\x02ccollections\nOrderedDict\n)R.");
        let result = result(&folder);
        assert_eq!((&result["culprits"], &result["missing"]), (&json!([3]), &json!([])), "{name}");
        assert_eq!(result["skipped"].as_array().unwrap().len(), 5, "{name}");
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn gzipped_dumps_are_read_and_one_that_is_cut_is_named() {
    let folder = copy(|rank| format!("rank_{rank}"));
    let zipped = gzip(&fs::read(folder.path().join("rank_0")).unwrap());
    let file = write_file(&folder, "rank_0.gz", &zipped);
    assert_eq!(result(&folder)["skipped"][0]["file"], "rank_0.gz");
    check(file).exits(2).logs("one rank's Flight Recorder dump");
    fs::remove_file(folder.path().join("rank_0")).unwrap();
    assert_eq!(result(&folder)["missing"], json!([]));
    write_file(&folder, "rank_0.gz", &zipped[..zipped.len() / 2]);
    let skipped = result(&folder)["skipped"][0].take();
    assert_eq!((&skipped["rank"], &skipped["kind"]), (&json!(0), &json!("unreadable")));
    write_file(&folder, "rank_0.gz", gzip(&[0; 1 << 20]).repeat(257));
    check(&folder).exits(2).logs("`rank_0.gz` is over the limit of 256 MiB");
}

#[test]
fn a_deep_folder_is_searched_unless_it_repeats_ranks() {
    let folder = copy(|rank| format!("{}rank_{rank}", "node/".repeat(2 * rank)));
    fs::create_dir(folder.path().join("old")).unwrap();
    fs::copy(&files("sound")[0], folder.path().join("old/rank_0")).unwrap();
    symlink(folder.path(), folder.path().join("node/up")).unwrap();
    let result = result(&folder);
    assert_eq!((&result["culprits"], &result["missing"]), (&json!([3]), &json!([])));
    assert_eq!(result["skipped"][0]["file"], "old/rank_0");
}

#[test]
fn what_cannot_be_opened_is_named() {
    let folder = copy(|rank| format!("rank_{rank}"));
    let [first, locked] = ["rank_0", "locked"].map(|name| folder.path().join(name));
    fs::remove_file(&first).unwrap();
    symlink("gone", first).unwrap();
    fs::create_dir(&locked).unwrap();
    write_file(&locked, "notes", "text");
    let set_mode = |mode| fs::set_permissions(&locked, fs::Permissions::from_mode(mode)).unwrap();
    set_mode(0o000);
    // Permissions don't bind root.
    let is_locked = fs::read_dir(&locked).is_err();
    let checked = p2pfuzz(["check"]).arg(folder.path()).run();
    set_mode(0o700);
    checked.prints("rank 0 counts as missing: `rank_0` is a link that leads nowhere").prints(
        if is_locked {
            "`locked`, which can't be read"
        } else {
            "`locked/notes`, which is not a dump"
        },
    );
}

#[test]
fn an_archive_is_to_be_unpacked() {
    let tar = [&b"dumps/rank_0"[..], &[0; 245], b"ustar\0", &[0; 249]].concat();
    let archives =
        [("a.tar", tar.clone()), ("a.tgz", gzip(&tar)), ("a.zip", b"PK\x03\x04\xff".into())];
    for (name, content) in archives {
        let folder = TempDir::new().unwrap();
        let file = write_file(&folder, name, &content);
        for path in [&file, folder.path()] {
            check(path).exits(2).logs("is an archive").logs("unpack it");
        }
        let note = result(with_first(content))["notes"][0].take();
        assert!(note.as_str().unwrap().contains("`rank_0` is an archive"), "{note}");
    }
}

#[test]
fn json_is_read_however_it_was_saved_and_a_pickle_beside_it_gives_the_stacks() {
    let folder = TempDir::new().unwrap();
    for (rank, dump) in dumps("frozen-peer").into_iter().enumerate() {
        let text = format!("\u{FEFF}{dump:#}\n").replace('\n', "\r\n");
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        write_file(
            &folder,
            &format!("{rank}.json"),
            if rank % 2 == 0 { text.into() } else { utf16 },
        );
    }
    assert_eq!(result(&folder)["stacks"][0]["frames"], json!([]));
    fs::copy(&files("frozen-peer")[1], folder.path().join("1.pkl")).unwrap();
    assert_eq!(result(&folder)["stacks"][0]["frames"][0]["function"], "halo");
}

#[test]
fn a_file_that_is_cut_short_is_a_missing_rank_and_is_named() {
    let whole = fs::read(&files("stalled-rank")[0]).unwrap();
    let json = dumps("stalled-rank")[0].to_string();
    for bytes in
        [&[][..], &whole[..1], &whole[..whole.len() - 1], &[0; 4096], &json.as_bytes()[..900]]
    {
        let result = result(with_first(bytes));
        assert_eq!((&result["culprits"], &result["missing"]), (&json!([3]), &json!([0])));
        let note = result["notes"][0].as_str().unwrap();
        assert!(note.starts_with("rank 0 counts as missing: `rank_0` is"), "{note}");
    }
}

#[test]
fn an_edited_dump_is_not_taken_for_a_problem_of_the_schedule() {
    let first = dumps("stalled-rank")[0].to_string();
    for (old, new) in [("\"Float\"", "\"Float \""), ("\"desc\":\"default_pg\"", "\"desc\":\"all\"")]
    {
        assert!(first.contains(old));
        assert_eq!(result(with_first(first.replace(old, new)))["cause"], "stopped-rank", "{new}");
    }
}

#[test]
fn a_pickle_that_names_code_is_refused() {
    let pickles: [&[u8]; 4] = [
        b"cos\ngetpid\n(tR.",
        b"\x80\x04\x8c\x02os\x8c\x06getpid\x93)R.",
        b"\x80\x02(ios\ngetpid\n.",
        // In a field that is never looked at.
        b"\x80\x02}(X\x09\0\0\0pg_config}X\x01\0\0\0xcos\ngetpid\nu.",
    ];
    for pickle in pickles {
        check(with_first(pickle)).exits(2).logs("`rank_0` is a pickle that names code");
        let alone = TempDir::new().unwrap();
        write_file(&alone, "rank_0", pickle);
        check(alone).exits(2).logs("`rank_0` is a pickle that names code");
    }
}

#[test]
fn a_pickle_that_is_deep_or_repeats_itself_does_no_harm() {
    let deep = [&b"\x80\x02N"[..], &[0x85; 1_000_000], b"."].concat();
    assert_eq!(result(with_first(deep))["missing"], json!([0]));
    // One entry, whose sizes are one list of 10,000 numbers, 10,000 times over.
    let start = b"\x80\x04}\x8c\x07entries]}\x8c\x0binput_sizes](]\x94(";
    let repeats = [&start[..], &b"K\x01".repeat(10_000), b"e", &b"h\0".repeat(10_000), b"esas."];
    check(with_first(repeats.concat()))
        .exits(2)
        .logs("over the limit of 16 values for each of its bytes");
}

#[test]
fn a_dump_past_the_limits_is_refused() {
    let folder = copy(|rank| format!("rank_{rank}"));
    let file = fs::File::options().write(true).open(folder.path().join("rank_1")).unwrap();
    file.set_len((256 << 20) + 1).unwrap();
    check(&folder).exits(2).logs("`rank_1` is over the limit of 256 MiB");
    let mut dump = dumps("stalled-rank").remove(0);
    dump["pg_config"]["0"]["ranks"] = "[0, 131072]".into();
    check(with_first(dump.to_string())).exits(2).logs("over the limit of 131,072 ranks");
}

#[test]
fn files_that_do_not_make_one_job_are_refused() {
    let from_one = copy(|rank| format!("rank_{}", rank + 1));
    check(from_one).exits(2).logs("`rank_1` is named for rank 1, but its place in group `0`");
    let twice = copy(|rank| format!("rank_{rank}"));
    fs::copy(&files("gloo-sound")[2], twice.path().join("gloo_2")).unwrap();
    check(&twice).exits(2).logs("`gloo_2` and `rank_2` are both dumps of rank 2");
    let other_backend = dumps("stalled-rank")[0].to_string().replace("nccl:", "gloo:");
    check(with_first(other_backend))
        .exits(2)
        .logs("`rank_0` is a dump of gloo, and `rank_1` of nccl");
}

#[test]
fn logs_and_traces_are_refused_by_name() {
    let cases: [(&str, &[u8], &str); 4] = [
        ("stderr", b"[rank2]: RuntimeError: Timed out waiting for recv\n", "a log"),
        ("job.out", NCCL_LOG.as_bytes(), "an NCCL log"),
        ("rank0.json", TRACE.as_bytes(), "a profiler trace"),
        ("rank0.pt.trace.json.gz", b"\x1f\x8b\x08\0\0\0", "a profiler trace"),
    ];
    for (name, content, what) in cases {
        let folder = TempDir::new().unwrap();
        let file = write_file(&folder, name, content);
        for path in [&file, folder.path()] {
            check(path).exits(2).logs(what).logs("TORCH_NCCL_DUMP_ON_TIMEOUT=1");
        }
    }
    for name in ["sound", "sound-json"] {
        check(&files(name)[0])
            .exits(2)
            .logs("one rank's Flight Recorder dump")
            .logs("give the folder");
    }
    check(TempDir::new().unwrap()).exits(2).logs("holds no Flight Recorder dumps");
}
