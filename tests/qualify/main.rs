//! `doctor`, `hw-fuzz` and `replay`.

#[path = "../common/mod.rs"]
mod common;
mod doctor;
mod emulated;
mod evidence;
mod hardware;
mod litmus;
mod reductions;
mod regressions;
mod replay;
mod sequence;

use std::path::Path;

use p2pfuzz::hw::peer::LOADER_VARIABLE;

/// `p2pfuzz WORDS`, run in `dir` on a machine that has no Level Zero.
fn in_dir(dir: &Path, words: &str) -> common::Program {
    let words = shlex::split(words).unwrap();
    common::p2pfuzz(words).dir(dir).env(LOADER_VARIABLE, dir.join("no-loader.so"))
}

/// Each test case of a JUnit file, as `suite/case: result`.
fn junit_cases(file: impl AsRef<Path>) -> Vec<String> {
    let text = std::fs::read_to_string(file).unwrap();
    let xml = roxmltree::Document::parse(&text).unwrap();
    let describe = |case: roxmltree::Node| {
        let mut tags = case.children().map(|child| child.tag_name().name());
        let result = tags.find(|tag| ["failure", "error", "skipped"].contains(tag));
        let [suite, name] = ["classname", "name"].map(|key| case.attribute(key).unwrap());
        format!("{suite}/{name}: {}", result.unwrap_or("passed"))
    };
    xml.descendants().filter(|node| node.has_tag_name("testcase")).map(describe).collect()
}

/// Runs the commands that `finished` printed under `heading`, in a shell that has only the binary.
fn follow(dir: &Path, finished: &common::Finished, heading: &str) -> common::Finished {
    let lines = finished.stdout.lines().skip_while(|line| !line.starts_with(heading)).skip(1);
    let commands = Vec::from_iter(lines.take_while(|line| line.starts_with("  ")));
    assert!(!commands.is_empty(), "no commands under {heading:?} from {finished}");
    let script = format!("p2pfuzz() {{ \"$P2PFUZZ\" \"$@\"; }}\n{}", commands.join("\n"));
    let shell = common::Program::new("sh").args(["-ec", &script]).dir(dir);
    shell.env("P2PFUZZ", common::BINARY).run()
}
