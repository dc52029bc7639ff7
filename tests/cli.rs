//! What every command has in common: help, colours, errors, and output that can't be written.

mod common;

use std::fs::File;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use common::{BINARY, Program, case, p2pfuzz};

const COMMANDS: [&str; 11] = [
    "check",
    "run",
    "fuzz",
    "hw-fuzz",
    "shrink",
    "gen",
    "export",
    "record",
    "doctor",
    "faults",
    "completions",
];

#[test]
fn every_command_has_help_with_examples() {
    let overview = p2pfuzz(["--help"]).run().exits(0).prints("Exit codes:");
    for command in COMMANDS {
        assert!(overview.stdout.contains(&format!("\n  {command} ")), "{overview}");
        let help = p2pfuzz([command, "--help"]).run().exits(0);
        let (_, examples) = help.stdout.split_once("Examples:").unwrap_or_else(|| panic!("{help}"));
        assert!(examples.contains(&format!("p2pfuzz {command}")), "{help}");
    }
}

#[test]
fn a_misspelt_word_gets_a_suggestion() {
    let file = case("wait-twice");
    for (args, meant) in [
        (&["chekc"][..], "check"),
        (&["check", &file, "--profile", "ncl"], "nccl"),
        (&["fuzz", "--backend", "sim", "--fault", "b60-batch-coruption"], "b60-batch-corruption"),
        (&["fuzz", "--backend", "sim", "--fault", "bitflp if batched"], "bitflip"),
        (&["gen", "halo", "--dtype", "bflot16"], "bfloat16"),
    ] {
        let run = p2pfuzz(args).run().exits(2);
        let suggests = |line: &str| line.contains("did you mean") || line.contains("similar");
        assert!(run.stderr.lines().any(|line| suggests(line) && line.contains(meant)), "{run}");
    }
}

#[test]
fn an_invalid_file_is_shown_at_the_place_of_its_fault() {
    let text = "ranks 2\nrank 0:\n  buf a flaot32[4]\n";
    let run = p2pfuzz(["check", "-"]).stdin(text).run().exits(2);
    let run = run.logs(":3:9").logs("buf a flaot32[4]").logs("^^^^^^^").logs("`float32`");
    assert_eq!(run.stdout, "");
}

#[test]
fn colours_come_only_when_they_are_wanted() {
    let race = case("overwrite-while-sending");
    for args in [&["check", &race][..], &["check", "missing.p2p"], &["--help"]] {
        let is_coloured = |program: Program| program.run().to_string().contains('\x1b');
        let forced = || p2pfuzz(args).env("CLICOLOR_FORCE", "1");
        assert!(is_coloured(forced()), "{args:?}");
        assert!(!is_coloured(forced().env("NO_COLOR", "1")), "{args:?}");
        assert!(!is_coloured(p2pfuzz(args)), "{args:?}");
    }
}

#[test]
fn text_from_a_user_cannot_act_on_the_terminal() {
    let dir = tempfile::tempdir().unwrap();
    let hostile = "\x1b[2J\x1b]0;title\x07\u{9b}";
    let quoted = serde_json::to_string(hostile).unwrap();
    for (text, code) in [
        (None, 2),
        (Some(format!("ranks 1\nrank 0: wait {quoted} # {hostile}")), 2),
        (Some(format!("ranks 2\nrank 0: buf a u8[1]; send a to 1 @ {quoted}:1 # {hostile}")), 1),
    ] {
        if let Some(text) = text {
            common::write_file(&dir, hostile, text);
        }
        let check = p2pfuzz(["check", hostile]).dir(&dir).env("CLICOLOR_FORCE", "1");
        let run = check.run().exits(code);
        let shown = format!("{}{}", run.stdout, run.stderr);
        assert!(shown.contains("0;title"), "{shown:?}");
        for raw in ["\x1b[2J", "\x1b]", "\x07", "\u{9b}"] {
            assert!(!shown.contains(raw), "{shown:?}");
        }
    }
}

fn failure_to_write_to(stdout: impl Into<Stdio>, args: &[&str]) -> String {
    let output = p2pfuzz(args).into_command().stdout(stdout).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(3), "{args:?}: {stderr}");
    stderr
}

#[test]
fn a_closed_pipe_and_a_full_disk_are_named() {
    let file = case("wait-twice");
    for args in [
        &["completions", "bash"][..],
        &["check", &file],
        &["check", &file, "--json"],
        &["export", &file, "--to", "svg"],
        &["gen", "halo"],
        &["faults"],
    ] {
        // Unlike a pipe's end, this stays closed while another test's child holds a copy of it.
        let (reader, writer) = UnixStream::pair().unwrap();
        reader.shutdown(Shutdown::Read).unwrap();
        assert!(failure_to_write_to(OwnedFd::from(writer), args).contains("the pipe was closed"));
        let full = File::create("/dev/full").unwrap();
        assert!(failure_to_write_to(full, args).contains("the disk is full"));
    }
}

#[test]
fn a_limit_on_file_size_is_an_error_and_not_a_signal() {
    let dir = tempfile::tempdir().unwrap();
    let script = r#"ulimit -f 1; exec "$0" completions bash > script"#;
    let run = Program::new("sh").args(["-c", script, BINARY]).dir(&dir).run();
    run.exits(3).logs("cannot write to standard output");
}

#[test]
fn completions_offer_commands_and_their_options() {
    let offered = |words: &[&str]| {
        let script = r#"source <("$0" completions bash)
            COMP_WORDS=(p2pfuzz "$@") COMP_CWORD=$#
            _p2pfuzz p2pfuzz "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
            echo "${COMPREPLY[*]}""#;
        Program::new("bash").args(["-c", script, BINARY]).args(words).run().exits(0).stdout
    };
    assert_eq!(offered(&["hw"]), "hw-fuzz\n");
    assert_eq!(offered(&["check", "--pro"]), "--profile\n");
    assert_eq!(offered(&["work"]), "\n");
    for shell in ["zsh", "fish"] {
        p2pfuzz(["completions", shell]).run().exits(0).prints("hw-fuzz");
    }
}
