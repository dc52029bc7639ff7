//! A quick slice of the benchmark, and tests of its judges.

mod baseline;
mod conditions;
mod draw;
mod model;
mod mutant;
mod options;
mod report;
mod run;
mod score;
mod sentences;

use std::collections::HashSet;

use clap::Parser;
use p2pfuzz::finding::Explanation;
use p2pfuzz::generate::Space;
use p2pfuzz::schedule::Plan;
use p2pfuzz::sim::fault::{Condition, Facts, Fault, Flag, Quantity};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use conditions::Judgement;
use model::{PROFILE, Query, Size, Witness};
use mutant::Selection;
use options::Options;

fn options(words: &[&str]) -> Options {
    Options::parse_from(["mutants"].iter().chain(words))
}

/// One fault of a slice counts for 1.5 points, so these bounds are looser than the targets.
#[test]
fn most_of_a_slice_is_found_shrunk_and_explained() {
    let slice = options(&["--faults=40", "--pairs=5", "--seeds=1", "--runs=30000"]);
    let [found, minimal, exact, false_needs] = run::run(&slice).unwrap();
    assert!(found.percent >= 92.0 && minimal.is_met);
    assert!(exact.percent >= 55.0 && false_needs.percent <= 2.0);
}

#[test]
fn every_flag_and_quantity_is_drawn() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let conditions = (0..2000).flat_map(|_| draw::fault(&mut random).conditions.0);
    let names: HashSet<_> = conditions
        .map(|condition| match condition {
            Condition::Compare(quantity, ..) => quantity.name().to_owned(),
            _ => condition.to_string(),
        })
        .collect();
    for flag in Flag::ALL.iter().filter(|flag| !flag.needs_streams()) {
        for end in ["", "send.", "recv."] {
            assert!(names.contains(&format!("{end}{}", flag.name())), "{end}{flag:?}");
        }
    }
    assert!(Quantity::ALL.iter().all(|quantity| names.contains(quantity.name())));
}

#[test]
fn minima_are_those_worked_out_on_paper() {
    for (fault, expected) in [
        ("zeros if nth>20, shared", "ranks 2, messages 21, bytes 21"),
        ("zeros if specials, shared", "ranks 2, messages 2, bytes 4"),
        ("zeros if self, shared", "ranks 1, messages 1, bytes 1, to self"),
        ("zeros if strided, bytes>100", "ranks 2, messages 1, bytes 102"),
        ("hang if in-flight>=40, nth>30", "ranks 2, messages 40, bytes 40"),
        ("hang if self, batch-ops=5", "ranks 2, messages 3, bytes 3, to self"),
        ("hang if bytes<1, chunks>=3", "ranks 2, messages 3, bytes 3, empty"),
        ("error if renumbered", "ranks 3, messages 1, bytes 1"),
        ("swap if bytes>9, single", "ranks 2, messages 2, bytes 20"),
        ("serial if bytes>9", "ranks 2, messages 2, bytes 20"),
        ("serial if src=0", "ranks 3, messages 2, bytes 2"),
        ("early-send if chunks>=3, bytes>9", "ranks 2, messages 3, bytes 30"),
        ("early-send if not-last", "ranks 3, messages 2, bytes 2"),
        ("late if self", "none"),
        ("hang if send.recv-first", "none"),
        ("hang if single, chunks>0", "none"),
    ] {
        let witness = model::smallest(&Query::new(&fault.parse().unwrap())).unwrap();
        assert_eq!(
            witness.map_or("none".to_owned(), |it| it.size.to_string()),
            expected,
            "{fault}"
        );
    }
}

/// The model could be wrong by overlooking a kind of schedule. Generated ones would show that.
#[test]
fn no_generated_schedule_beats_the_model() {
    let space = Space::new(PROFILE);
    let plans = (0..3000).map(|seed| Plan::lower(&space.schedule(seed)).unwrap());
    let mut plans: Vec<_> = plans.map(|it| (Size::of(&it), Facts::of(&it, PROFILE), it)).collect();
    plans.retain(|(_, messages, _)| messages.len() <= 8);
    let mut random = ChaCha8Rng::seed_from_u64(2);
    for _ in 0..200 {
        let fault = Query::new(&draw::fault(&mut random)).fault;
        let unwanted = draw::fault(&mut random).conditions.0[0];
        for unwanted in [None, Some(unwanted).filter(|it| !matches!(it, Condition::Chance(_)))] {
            let query = unwanted.map_or(Query::new(&fault), |it| Query::without(&fault, it));
            let minimum = model::smallest(&query).unwrap().map(|witness| witness.size);
            let smaller = plans.iter().filter(|(size, messages, _)| {
                let mut victims = messages.iter().filter(|it| fault.applies_to(it)).peekable();
                minimum.is_none_or(|minimum| *size < minimum)
                    && victims.peek().is_some()
                    && victims.all(|victim| !unwanted.is_some_and(|it| it.holds(victim)))
            });
            for (size, _, plan) in smaller.take(10) {
                let fails = Witness::fails(plan.clone(), &fault).unwrap();
                assert!(!fails, "`{fault}` without {unwanted:?} shows at {size}, not {minimum:?}");
            }
        }
    }
}

fn judge(fault: &str, conditions: &str, needs: &[&str]) -> (usize, usize) {
    let fault: Fault = fault.parse().unwrap();
    let explanation = Explanation {
        conditions: conditions.to_owned(),
        needs: needs.iter().map(|&need| need.to_owned()).collect(),
        untested: vec!["a tag".to_owned()],
        ..Explanation::default()
    };
    let judgement = Judgement::new(&fault, &explanation).unwrap();
    (judgement.missing.len(), judgement.false_needs.len())
}

#[test]
fn conditions_are_judged_by_meaning() {
    for (fault, stated, missing_and_false) in [
        ("zeros if not-last, p=0.5", "batched, not-last, batch-ops>=2", (0, 0)),
        ("zeros if recv.batched", "batched", (0, 0)),
        ("zeros if bytes>100, dtype=f32", "bytes>=104, dtype=f32", (0, 0)),
        ("zeros if src!=0", "src>=1", (0, 0)),
        ("zeros if specials", "specials, bytes>1", (0, 0)),
        ("swap if tagged", "tagged, nth>=2, in-flight>=2", (0, 0)),
        ("stale if nth>1, tagged", "tagged", (0, 0)),
        ("early-send if batched", "batched, overwritten", (0, 0)),
        ("hang if bytes>0", "", (1, 0)),
        ("zeros if send.misaligned", "misaligned", (1, 0)),
        ("zeros if misaligned", "send.misaligned", (0, 1)),
        ("zeros if nth>20", "nth>=20", (1, 0)),
        ("zeros if nth>20", "nth>=22", (0, 1)),
        ("zeros if nth<500", "", (1, 0)),
        ("zeros if specials", "specials, dtype=f16", (0, 1)),
        ("hang if in-flight>=40", "batch-ops>=40", (0, 1)),
        ("hang if chunks>=5", "batch-ops>=5", (1, 0)),
        ("error if renumbered", "subgroup", (1, 0)),
        ("zeros if nth>20, shared", "nth>20, shared, batched, self, batch-ops>=81", (0, 3)),
    ] {
        assert_eq!(judge(fault, stated, &[]), missing_and_false, "`{stated}` for `{fault}`");
    }
}

#[test]
fn a_sentence_is_a_claim_too() {
    let fault = "zeros if bytes>4KiB";
    assert_eq!(judge(fault, "bytes>4KiB", &["more than 4,096 bytes"]), (0, 0));
    assert_eq!(judge(fault, "bytes>4KiB", &["more than 4,097 bytes"]), (0, 1));
    assert_eq!(judge(fault, "bytes>4KiB", &["batched", "a full moon"]), (0, 2));
}

#[test]
fn a_pair_is_scored_only_if_each_fault_can_show_alone() {
    let select = |pair| Selection::new(&options(&["--fault", pair])).map(|it| it.mutants.len());
    assert_eq!(select("hang if single; zeros if bytes>9"), Ok(1));
    for pair in ["hang if batched; zeros if self", "hang if nth<5; zeros if nth>9"] {
        assert!(select(pair).is_err_and(|error| error.contains("hides the other")), "{pair}");
    }
}
