//! Each rule of the language, on the smallest schedule that shows it.

use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::{Caution, Deadlock, HiddenBy, Problem, Root, Verdict, cautions};

use crate::{assert_verdicts, problems, schedule};

const IN_ORDER_OK: &str = "all=race nccl=ok nccl-eager=ok xccl=ok";

#[track_caller]
fn expect(verdicts: &str, lists: &[&str]) {
    assert_verdicts(&schedule(lists), verdicts);
}

fn deadlocks(profile: &Profile, lists: &[&str]) -> Vec<Deadlock> {
    let deadlock =
        |problem| if let Problem::Deadlock(found) = problem { Some(*found) } else { None };
    problems(&schedule(lists), profile).into_iter().filter_map(deadlock).collect()
}

#[test]
fn a_send_to_self() {
    expect(
        "all=ok gloo=unsupported",
        &["batch { recv x from 0; send a to 0 }", "batch { send a to 1; recv x from 1 }"],
    );
    expect("all=unsupported mpi=ok", &["h = send a to 0; recv x from 0; wait h", ""]);
    expect("all=unsupported mpi=deadlock", &["batch { send a to 0 }; batch { recv x from 0 }", ""]);
}

#[test]
fn views() {
    let pair = |view: &str, other: &str| {
        [format!("send a[{view}] to 1"), format!("recv x[{other}] from 0")]
    };
    let expect = |verdicts, [a, b]: [String; 2]| expect(verdicts, &[&a, &b]);
    let dense = "offset=0 shape=2,4 strides=1,2";
    expect(
        "all=unsupported nccl=ok nccl-eager=ok xccl=ok",
        pair(dense, "offset=0 shape=2,1,4 strides=1,7,2"),
    );
    expect("nccl=mismatch", pair(dense, "offset=0 shape=4,2 strides=1,4"));
    expect("all=ok", pair("offset=0 shape=2,4 strides=4,1", "0..8"));
    expect("all=unsupported", pair("offset=0 shape=4 strides=2", "0..4"));
    expect("all=unsupported", pair("offset=0 shape=4 strides=0", "0..4"));
}

#[test]
fn ends_must_agree() {
    expect("all=mismatch", &["send a to 1", "recv x[0..4] from 0"]);
    expect("all=mismatch", &["send a to 1", "buf i i32[8]; recv i from 0"]);
    expect("all=mismatch", &["send a to 1 as up", "recv x from 0 as down"]);
    expect("all=ok", &["send a to 1 as up", "recv x from 0"]);
    expect("all=mismatch gloo=deadlock mpi=deadlock", &["send a to 1 tag 1", "recv x from 0"]);
    expect("all=mismatch", &["barrier", "collective"]);
}

#[test]
fn only_shared_elements_race() {
    let receiving = |then| {
        let receiver = format!("h = recv x[2..4] from 1; {then}; wait h");
        problems(&schedule(&[&receiver, "send a[0..2] to 0"]), Profile::NCCL).len()
    };
    for harmless in
        ["read x[0..2]", "write x[4..8]", "read x[3..3]", "write x[offset=1 shape=2 strides=3]"]
    {
        assert_eq!(receiving(harmless), 0, "{harmless}");
    }
    for racy in ["read x[3..4]", "write x", "free x", "read x[offset=0 shape=4 strides=2]"] {
        assert_eq!(receiving(racy), 1, "{racy}");
    }
    expect("all=ok", &["h = send a[0..0] to 1; free a; wait h", "recv x[0..0] from 0"]);
    expect("mpi=race", &["h = recv x from 1; read x[7..8]; wait h", "send a[0..2] to 0"]);
}

#[test]
fn what_ends_a_flight() {
    let sender = "send a to 0; send a to 0";
    expect(IN_ORDER_OK, &["h = recv x from 1; recv y from 1; read x; wait h", sender]);
    expect(IN_ORDER_OK, &["h = recv x from 1; g = recv x from 1; wait h g", sender]);
    expect(
        "all=ok gloo=race mpi=race",
        &["h = recv x from 1; sync; read x; wait h", "send a to 0"],
    );
    expect(
        "all=race nccl-eager=ok",
        &["h = recv x from 1; barrier; read x; wait h", "send a to 0; barrier"],
    );
    expect("all=race", &["h = recv x from 1; drop h; read x", "send a to 0"]);
    expect("all=ok", &["h = recv x from 1; wait h; drop h; read x", "send a to 0"]);
    expect("all=ok gloo=race mpi=race", &["h = collective; sync", "collective"]);
}

#[test]
fn an_excused_op_does_not_hide_a_racing_one() {
    let receiver = "g = recv x from 2; h = recv x from 1; i = recv x from 1; wait g h i";
    let document = schedule(&[receiver, "send a to 0; send a to 0", "send a to 0"]);
    assert_eq!(problems(&document, Profile::NCCL).len(), 2);
}

#[test]
fn a_statement_is_blamed_once_for_each_kind() {
    let receiver =
        "g = recv x from 1; h = recv x from 1; write x[offset=0 shape=4 strides=2]; wait g";
    let document = schedule(&[receiver, "send a to 0; send a[0..1] to 0; send a to 0"]);
    let kinds: Vec<_> = problems(&document, Profile::GLOO).iter().map(Problem::kind).collect();
    assert_eq!(kinds, [Verdict::Mismatch, Verdict::Race, Verdict::Race, Verdict::Deadlock]);
}

#[test]
fn a_stream_wait_lets_the_host_go_on_but_holds_later_posts() {
    let early = "h = recv x from 1; wait h; send a to 2";
    expect("all=deadlock", &[early, "recv x from 2; send a to 0", "recv x from 0; send a to 1"]);
    // Rank 1 only needs rank 0's host to get as far as creating a communicator.
    let warm = [
        "send a to 1; recv x from 1; recv x from 1; collective",
        "recv x from 0; send a to 0; h = collective; send a to 0; wait h",
    ];
    expect("all=ok nccl-eager=deadlock xccl=deadlock oneccl=deadlock", &warm);
}

#[test]
fn sync_blocks_the_host_only_where_it_completes() {
    let lists = ["h = recv x from 1; sync; barrier; wait h", "barrier; send a to 0"];
    expect("all=deadlock gloo=ok mpi=ok", &lists);
}

#[test]
fn a_member_that_never_comes() {
    expect("all=deadlock", &["barrier", "barrier", ""]);
    expect("all=ok", &["barrier in pair", "barrier in pair", ""]);
    expect(
        "all=ok nccl=deadlock xccl=deadlock",
        &["batch { send a to 1 }", "batch { recv x from 0 }", ""],
    );
    expect("all=deadlock", &["send a to 1 in pair", "recv x from 0"]);
    expect("nccl=deadlock oneccl=deadlock", &["h = send a to 1; drop h", ""]);
}

#[test]
fn only_the_root_of_a_deadlock_is_reported() {
    let swap_twice =
        |peer| format!("send a to {peer}; recv x from {peer}; ").repeat(2) + "barrier; send a to 2";
    for profile in Profile::ALL {
        let found = deadlocks(profile, &[&swap_twice(1), &swap_twice(0), "barrier", "barrier"]);
        let [Deadlock { root: Root::Cycle(hops), behind, .. }] = &found[..] else {
            panic!("{found:?}")
        };
        assert_eq!((hops.len(), &behind[..]), (2, &[2, 3][..]), "{profile}");
    }
}

#[test]
fn separate_deadlocks_are_all_reported() {
    let swap = |peer| format!("recv x from {peer}; send a to {peer}");
    let found = deadlocks(Profile::MPI, &[&swap(1), &swap(0), &swap(3), &swap(2), "recv x from 0"]);
    assert!(matches!(
        found.iter().map(|deadlock| &deadlock.root).collect::<Vec<_>>()[..],
        [Root::Cycle(_), Root::Cycle(_), Root::NoPartner { .. }]
    ));
}

#[test]
fn the_cycle_shown_is_the_shortest() {
    let lists = [
        "recv x from 1; send a to 3",
        "recv x from 2; send a to 0",
        "recv x from 3; send a to 1; send a to 3",
        "batch { recv x from 0; recv y from 2 }; send a to 2",
    ];
    let found = deadlocks(Profile::GLOO, &lists);
    assert_eq!(found.len(), 1);
    assert_eq!(
        (found[0].root.ranks(&schedule(&lists).plan), &found[0].behind[..]),
        (vec![2, 3], &[0, 1][..])
    );
}

#[test]
fn what_would_hide_a_deadlock() {
    let hidden_by = |profile, list: &str| {
        deadlocks(profile, &[&list.replace('P', "1"), &list.replace('P', "0")])[0].hidden_by
    };
    let (send_first, recv_first) = ("send a to P; recv x from P", "recv x from P; send a to P");
    let posted_recv_first = "r = recv x from P; s = send a to P; wait r s";
    let posted_send_first = "s = send a to P; r = recv x from P; wait r s";
    assert_eq!(hidden_by(Profile::MPI, send_first), Some(HiddenBy::Buffering));
    assert_eq!(hidden_by(Profile::MPI, recv_first), None);
    assert_eq!(hidden_by(Profile::NCCL, send_first), Some(HiddenBy::BufferingOnceConnected));
    assert_eq!(hidden_by(Profile::ONECCL, posted_recv_first), Some(HiddenBy::NonBlockingPosts));
    assert_eq!(hidden_by(Profile::ONECCL, posted_send_first), Some(HiddenBy::Either));
    assert_eq!(hidden_by(Profile::XCCL, posted_recv_first), None);
    let needs_both =
        "r = recv y from P tag 1; send a to P tag 1; send a to P; recv x from P; wait r";
    assert_eq!(hidden_by(Profile::ONECCL, needs_both), Some(HiddenBy::Both));
}

#[test]
fn ends_that_group_differently_get_a_caution_on_gpus() {
    let both = "batch { send a to 1; send b to 1 }";
    let apart = schedule(&[both, "batch { recv x from 0 }; batch { recv y from 0 }"]);
    let alike = schedule(&[both, "batch { recv x from 0; recv y from 0 }"]);
    for profile in Profile::ALL {
        let found = cautions(&apart.plan, profile);
        assert_eq!(matches!(found[..], [Caution::Grouping { .. }]), profile.gpu, "{profile}");
        assert_eq!(cautions(&alike.plan, profile), []);
    }
}

#[test]
fn communicators_used_in_opposite_orders_get_a_caution() {
    let in_order = |first, second| {
        format!(
            "barrier; barrier in pair; g = collective in {first}; h = collective in {second}; wait g h"
        )
    };
    let crossed = schedule(&[&in_order("world", "pair"), &in_order("pair", "world")]);
    let straight = schedule(&[&in_order("world", "pair"), &in_order("world", "pair")]);
    assert_verdicts(&crossed, "all=ok xccl=deadlock oneccl=deadlock");
    assert!(matches!(
        cautions(&crossed.plan, Profile::NCCL)[..],
        [Caution::CommunicatorOrder { .. }]
    ));
    assert_eq!(cautions(&crossed.plan, Profile::GLOO), []);
    assert_eq!(cautions(&straight.plan, Profile::NCCL), []);
}
