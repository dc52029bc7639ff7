//! What `check` prints for dumps, and the other commands that take them.

use std::fs;

use tempfile::TempDir;

use crate::common::{p2pfuzz, root, write_file};
use crate::jobs::{dumps, entries, folder};

#[test]
fn the_manual_shows_what_check_prints() {
    let manual = fs::read_to_string(root().join("docs/dumps.md")).unwrap();
    for name in ["stalled-rank", "both-send-first", "frozen-peer"] {
        let printed = p2pfuzz(["check", &folder(name)]).run().exits(1).stdout;
        let example = format!("$ p2pfuzz check {}\n{printed}```", folder(name));
        assert!(manual.contains(&example), "docs/dumps.md should have:\n\n{example}");
    }
}

#[test]
fn a_problem_of_the_schedule_has_its_verdict_and_the_users_lines() {
    for (name, verdict) in [("wrapped-buffer", "deadlock"), ("collectives-differ", "mismatch")] {
        let result = p2pfuzz(["check", "--json", &folder(name)]).run().json()["results"][0].take();
        assert_eq!(result["verdict"], verdict);
        assert!(
            result["problems"][0]["origins"][0].as_str().unwrap().starts_with("/srv/job/train.py:")
        );
    }
}

#[test]
fn the_commands_that_check_gives_for_a_stuck_backend_work() {
    let scratch = TempDir::new().unwrap();
    let job = root().join(folder("frozen-peer"));
    let printed = p2pfuzz(["check"]).arg(job).run().exits(1).stdout;
    let commands: Vec<_> =
        printed.lines().filter_map(|line| line.trim().strip_prefix("p2pfuzz ")).collect();
    let [export, run] = commands[..] else { panic!("{printed}") };
    p2pfuzz(shlex::split(export).unwrap()).dir(&scratch).run().exits(0);
    let exported = fs::read_to_string(scratch.path().join("stuck.p2p")).unwrap();
    assert_eq!(exported.matches("send b").count(), 6, "{exported}");
    let run = run.replace("torch:nccl", "sim --profile nccl");
    p2pfuzz(run.split(' ')).dir(&scratch).run().exits(0);
}

#[test]
fn an_exported_job_has_the_same_verdict() {
    for (name, profile, verdict) in [
        ("sound", "nccl", "ok"),
        ("every-kind", "nccl", "ok"),
        ("gloo-sound", "gloo", "ok"),
        ("both-send-first", "nccl", "deadlock"),
        ("wrapped-buffer", "nccl", "deadlock"),
        ("collectives-differ", "nccl", "mismatch"),
    ] {
        let text = p2pfuzz(["export", &folder(name), "--to", "p2p"]).run().exits(0).stdout;
        assert!(text.contains("all_reduce") || text.contains("send"), "{name}: {text}");
        let checked = p2pfuzz(["check", "-", "--json", "--profile", profile]).stdin(text).run();
        assert_eq!(checked.json()["results"][0]["verdict"], verdict, "{name}");
    }
}

#[test]
fn shrink_cuts_a_job_down_to_its_problem() {
    let shrunk =
        p2pfuzz(["shrink", &folder("both-send-first"), "--profile", "nccl", "--json"]).run();
    let shrunk = shrunk.exits(1).json();
    assert_eq!((&shrunk["verdict"], &shrunk["ranks"]), (&"deadlock".into(), &2.into()));
}

#[test]
fn the_profile_says_how_nccl_was_set_up() {
    let job = folder("batch-meets-single");
    p2pfuzz(["check", &job]).run().exits(1).prints("--profile nccl-eager").prints("cause schedule");
    p2pfuzz(["check", &job, "--profile", "nccl-eager"])
        .run()
        .prints("cause backend")
        .prints("--eager");
}

#[test]
fn a_dumps_text_stays_text() {
    let job = TempDir::new().unwrap();
    let odd = "a \"b\"; #\n\x1b[2J.py";
    for (rank, mut dump) in dumps("subgroup-deadlock").into_iter().enumerate() {
        for entry in entries(&mut dump) {
            entry["frames"] = serde_json::json!([{ "filename": odd, "name": odd, "line": 7 }]);
        }
        let text = dump.to_string().replace("\"undefined\"", &serde_json::to_string(odd).unwrap());
        write_file(&job, &format!("{rank}.json"), text);
    }
    let checked = p2pfuzz(["check"]).arg(job.path()).run().exits(1).prints("at ranks 1 and 3");
    assert!(!checked.stdout.contains('\x1b'), "{checked}");
    p2pfuzz(["export", "--to", "p2p"]).arg(job.path()).run().exits(0);
}
