//! What every command has in common: help, colours, errors and output that can't be written.

mod common;

use common::p2pfuzz;

#[test]
fn an_unknown_command_is_bad_usage() {
    p2pfuzz(["chekc"]).run().exits(2).logs("check");
}
