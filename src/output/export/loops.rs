//! Finds the loops in a list of statements.

use std::array;

use super::node::{Field, Kind, Node, Numbers};

/// The most statements in one round. Longer rounds are found once their inner loops are folded.
const PERIOD_MAX: usize = 128;
/// Any two rounds are evenly spaced, so it takes three to show a pattern.
const ROUNDS_MIN: usize = 3;
/// A loop over buffers or handles costs them their names, which a few saved lines aren't worth.
const ROUNDS_MIN_OVER_VARIABLES: usize = 6;
const PASSES_MAX: usize = 3;

/// Replaces each stretch of `nodes` that repeats with a loop. `depth` loops are around them.
pub(super) fn fold_loops(mut nodes: Vec<Node>, depth: usize) -> Vec<Node> {
    for _ in 0..PASSES_MAX {
        let before = nodes.len();
        nodes = pass(nodes, depth, PERIOD_MAX);
        if nodes.len() == before {
            break;
        }
    }
    nodes
}

/// Replaces neighbouring ranks that do alike with a loop over them.
pub(super) fn fold_ranks(nodes: Vec<Node>) -> Vec<Node> {
    pass(nodes, 0, 1)
}

fn pass(nodes: Vec<Node>, depth: usize, period_max: usize) -> Vec<Node> {
    let mut folded = Vec::new();
    let mut rest = nodes.into_iter();
    while rest.len() > 0 {
        let Some((period, rounds)) = longest_loop(rest.as_slice(), period_max) else {
            folded.extend(rest.next());
            continue;
        };
        let nodes = rest.as_slice();
        let mut body = nodes[..period].to_vec();
        for (at, node) in body.iter_mut().enumerate() {
            add_strides(node, &nodes[period + at], &nodes[(rounds - 1) * period + at], depth);
        }
        let body = fold_loops(body, depth + 1);
        let strides = vec![Numbers::default(); depth];
        folded.push(Node { body, strides, ..Node::new(Kind::Loop { rounds }) });
        rest.nth(period * rounds - 1);
    }
    folded
}

/// The period and rounds of the loop that covers the most of the start of `nodes`.
fn longest_loop(nodes: &[Node], period_max: usize) -> Option<(usize, usize)> {
    let (mut best, mut covered) = (None, 0);
    for period in 1..=period_max.min(nodes.len() / ROUNDS_MIN) {
        let in_step =
            |&at: &usize| evenly_spaced(&nodes[at], &nodes[at + period], &nodes[at + 2 * period]);
        let rounds = (0..nodes.len() - 2 * period).take_while(in_step).count() / period + 2;
        if rounds < ROUNDS_MIN || rounds * period <= covered {
            continue;
        }
        let mut pairs = nodes[..period].iter().zip(&nodes[period..]);
        if rounds >= ROUNDS_MIN_OVER_VARIABLES || pairs.all(|(a, b)| same_variables(a, b)) {
            (best, covered) = (Some((period, rounds)), rounds * period);
        }
        if covered > ROUNDS_MIN * period_max {
            break;
        }
    }
    best
}

/// Whether the three are one statement whose numbers change by the same amount twice.
fn evenly_spaced(a: &Node, b: &Node, c: &Node) -> bool {
    let alike = |other: &Node| {
        a.kind == other.kind && a.body.len() == other.body.len() && a.strides == other.strides
    };
    alike(b)
        && alike(c)
        && difference(a, b) == difference(b, c)
        && a.body.iter().zip(&b.body).zip(&c.body).all(|((a, b), c)| evenly_spaced(a, b, c))
}

fn difference(from: &Node, to: &Node) -> Numbers {
    array::from_fn(|field| to.numbers[field] - from.numbers[field])
}

fn same_variables(a: &Node, b: &Node) -> bool {
    [Field::Buffer, Field::Handle].iter().all(|&field| difference(a, b)[field as usize] == 0)
        && a.body.iter().zip(&b.body).all(|(a, b)| same_variables(a, b))
}

fn add_strides(first: &mut Node, second: &Node, last: &Node, depth: usize) {
    first.strides.insert(depth, difference(first, second));
    if let (Some(from), Some(to)) = (&first.note, &last.note)
        && from != to
    {
        first.note = Some(format!("{from} ... {to}").into());
    }
    for ((first, second), last) in first.body.iter_mut().zip(&second.body).zip(&last.body) {
        add_strides(first, second, last, depth);
    }
}
