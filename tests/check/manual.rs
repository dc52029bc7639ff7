//! The manual's tables are held to the code.

use std::collections::BTreeSet;

use p2pfuzz::sim::Profile;
use p2pfuzz::sim::profile::{Basis, Rule};

use crate::common::root;

fn row(cells: impl IntoIterator<Item = String>) -> String {
    format!("| {} |\n", cells.into_iter().collect::<Vec<_>>().join(" | "))
}

fn number(rule: Rule) -> usize {
    Rule::ALL.iter().take_while(|&&other| other != rule).count() + 1
}

fn releases_table() -> String {
    let rows = Profile::ALL.iter().map(|it| row([format!("`{it}`"), it.releases.into()]));
    format!("| Profile | Describes |\n|---|---|\n{}", rows.collect::<String>())
}

fn rules_table() -> String {
    let names = Profile::ALL.iter().map(|profile| format!("`{profile}`"));
    let mut table = row(["#".into(), "Rule".into()].into_iter().chain(names));
    table += &format!("{}|\n", "|---".repeat(Profile::ALL.len() + 2));
    for &rule in Rule::ALL {
        let cells = Profile::ALL.iter().map(|profile| {
            let answer = rule.answer(profile);
            match profile.evidence(rule).unwrap().basis {
                Basis::Measured => format!("**{answer}**"),
                Basis::Read => answer.into(),
                Basis::Assumed => format!("{answer}?"),
            }
        });
        table += &row([number(rule).to_string(), rule.to_string()].into_iter().chain(cells));
    }
    table
}

fn sources_table() -> String {
    let mut table = String::from("| Profile | Rules | Known | Source |\n|---|---|---|---|\n");
    for alike in Profile::ALL.chunk_by(|a, b| a.sources == b.sources) {
        let names: Vec<_> = alike.iter().map(|profile| format!("`{profile}`")).collect();
        for evidence in alike[0].sources {
            let rules: Vec<_> =
                evidence.rules.iter().map(|&rule| number(rule).to_string()).collect();
            table += &row([
                names.join(", "),
                rules.join(", "),
                evidence.basis.to_string(),
                evidence.source.into(),
            ]);
        }
    }
    table
}

#[test]
fn every_rule_of_every_profile_has_exactly_one_source() {
    for profile in Profile::ALL {
        let mut rules: Vec<_> =
            profile.sources.iter().flat_map(|source| source.rules).copied().collect();
        rules.sort();
        assert_eq!(rules, Rule::ALL, "{profile}");
    }
}

#[test]
fn the_manual_has_the_tables() {
    let manual = std::fs::read_to_string(root().join("docs/profiles.md")).unwrap();
    let tables = [releases_table(), rules_table(), sources_table()];
    let is_current = tables.iter().all(|table| manual.contains(&format!("\n\n{table}\n")));
    assert!(is_current, "docs/profiles.md should have:\n\n{}", tables.join("\n"));
}

/// One statement stands for all: a file that handles each kind of statement has to name this one.
#[test]
fn the_manual_lists_the_files_that_a_statement_touches() {
    let mut unvisited = ["schedule/src", "sim/src", "hw/src", "hw/python", "src"]
        .map(|it| root().join(it))
        .to_vec();
    let mut touched = BTreeSet::new();
    while let Some(path) = unvisited.pop() {
        if path.is_dir() {
            unvisited.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if let Ok(text) = std::fs::read_to_string(&path)
            && (text.contains("WaitEvent") || text.contains("def sync_event("))
        {
            touched.insert(path.strip_prefix(root()).unwrap().to_str().unwrap().to_owned());
        }
    }
    let manual = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let (_, table) = manual.split_once("| To | Files |").unwrap();
    let listed = table.split("\n\n").next().unwrap().split('`').skip(1).step_by(2);
    assert_eq!(touched, listed.map(String::from).collect());
}
