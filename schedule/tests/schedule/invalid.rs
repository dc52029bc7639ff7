//! Invalid text is refused with its line and its cause.

use crate::{on_rank_0, refused};

/// Each case is statements for line 4, the text that is blamed, and a part of the message.
#[track_caller]
pub fn assert_refused(cases: &[(&str, &str, &str)]) {
    for &(statements, blamed, cause) in cases {
        let text = on_rank_0(statements);
        let invalid = refused(&text);
        assert!(invalid.to_string().contains(cause), "{statements}: {invalid}");
        let place = (invalid.line(), invalid.span().map(|span| &text[span.range()]));
        assert_eq!(place, (Some(4), Some(blamed)), "{statements}: {invalid}");
    }
}

#[test]
fn a_bad_heading() {
    for (text, line, cause) in [
        ("\n# nothing\nrank 0:", 3, "expected `ranks N` to come first"),
        ("ranks", 1, "expected the number of ranks, found the end of the file"),
        ("ranks 0", 1, "1 to 131072 ranks, not 0"),
        ("ranks -2", 1, "may not be negative"),
        ("ranks 2\nranks 2", 2, "given twice"),
        ("ranks 2\nsync", 2, "belongs to no rank"),
        ("ranks 2\nwait h", 2, "belongs to no rank"),
        ("ranks 2\ngroup g = 1 0 1", 2, "rank 1 is listed twice"),
        ("ranks 2\ngroup g = 0 2", 2, "there is no rank 2"),
        ("ranks 2\ngroup g =", 2, "at least one member"),
        ("ranks 2\ngroup world = 0 1", 2, "group `world` already exists"),
        ("ranks 2\ngroup g = 0\ngroup g = 1", 3, "group `g` already exists"),
        ("ranks 2\nrank 0:\ngroup g = 1", 3, "before the first `rank` section"),
        ("ranks 2\nrank 1:\nrank 0:\nrank 1:", 4, "rank 1 already has a section"),
        ("ranks 2\nrank 2:", 2, "there is no rank 2; the ranks are 0 to 1"),
        ("ranks 2\nrank 0\nsync", 2, "expected `:`, found the end of the line"),
    ] {
        let invalid = refused(text);
        assert!(invalid.to_string().contains(cause), "{text}: {invalid}");
        assert_eq!(invalid.line(), Some(line), "{text}: {invalid}");
    }
    assert!(refused("").message().contains("found the end of the file"));
}

#[test]
fn a_peer_or_a_poster_outside_its_group() {
    assert_refused(&[
        ("send a to 3", "send a to 3", "the peer, rank 3, is not in group `world`"),
        ("recv a from 1 in pair", "recv a from 1 in pair", "the peer, rank 1, is not in group"),
        ("rank 1: barrier in pair", "barrier in pair", "the poster, rank 1, is not in group"),
        ("rank 1: buf a u8[1]; send a to 0 in pair", "send a to 0 in pair", "the poster"),
        ("collective in Pair", "Pair", "unknown group `Pair`"),
    ]);
}

#[test]
fn a_name_that_means_nothing_or_is_taken() {
    assert_refused(&[
        ("read A", "read A", "unknown buffer `A`"),
        ("rank 1: read a", "read a", "unknown buffer `a`"),
        ("free a; write a", "write a", "buffer `a` has been freed"),
        ("free a;free  a", "free  a", "buffer `a` has been freed"),
        ("buf a u8[1]", "buf a u8[1]", "buffer `a` already exists"),
        ("wait a", "wait a", "unknown handle `a`"),
        ("h = collective; rank 1: drop h", "drop h", "unknown handle `h`"),
        ("h = collective; drop h; wait h", "wait h", "handle `h` has been dropped"),
        ("h = collective; h = send a to 1", "h = send a to 1", "given again too early"),
    ]);
}

#[test]
fn elements_that_the_buffer_lacks() {
    assert_refused(&[
        ("read a[9..8]", "read a[9..8]", "reversed"),
        ("read a[0..65]", "read a[0..65]", "past the buffer's 64 elements"),
        ("read a[-1..2]", "-1", "may not be negative"),
        ("read a[shape=2 strides=-1]", "-1", "a stride may not be negative"),
        ("read a[shape=2 strides=64]", "read a[shape=2 strides=64]", "past the buffer's"),
        ("read a[shape=2,2 strides=1]", "read a[shape=2,2 strides=1]", "2 sizes but 1 strides"),
        ("read a[shape=2]", "]", "expected `strides=`"),
        ("read a[shape=2 shape=2]", "shape", "once each"),
    ]);
}

#[test]
fn a_bad_batch() {
    assert_refused(&[
        ("batch { }", "batch { }", "may not be empty"),
        ("batch { batch { send a to 1 } }", "batch", "may not be nested"),
        ("batch { h = send a to 1 }", "h = send", "no handle of its own"),
        ("batch { read a }", "read", "only sends and receives"),
        ("batch { send a to 2; send a to 2 in pair }", "send a to 2 in pair", "one group"),
        ("h = batch { send a to 1\n\n", "h = batch", "never closed"),
        ("batch { send a to 1\nrank 1:", "batch", "never closed"),
        ("sync }", "}", "expected a statement"),
    ]);
}

#[test]
fn bad_syntax() {
    assert_refused(&[
        ("sned a to 1", "sned", "did you mean `send`?"),
        ("buf b flaot32[1]", "flaot32", "did you mean `float32`?"),
        ("buf b string[1]", "string", "the dtypes are u8"),
        ("buf b i32[1] specials", "buf b i32[1] specials", "needs a float dtype"),
        ("h = barrier", "h = barrier", "only a send, recv, batch or collective can be named"),
        ("isend a to 1", "isend", "need a handle"),
        ("send a from 1", "from", "expected `to RANK`"),
        ("send a to1", "to1", "expected `to RANK`"),
        ("send a to 1x", "1x", "expected a rank"),
        ("send a to 1 tag 1 tag 1", "tag 1", "given twice"),
        ("send a to 1 tag 4294967296", "4294967296", "too large for a tag"),
        ("read a[0..18446744073709551616]", "18446744073709551616", "too large"),
        ("sync sync", "sync", "expected the end of the statement"),
        ("sleep 20", "", "expected the unit"),
        ("sleep 1.2.3ms", "1.2.3ms", "expected a duration"),
        ("sync @ f.py", "@ f.py", "expected `@ FILE:LINE`"),
        ("sync @ my model.py:3", "@ my", "quote a path"),
        ("sync @ f:1 @ f:2", "@", "expected the end of the statement"),
        ("read \"a", "\"", "not a JSON string"),
        ("read “a”", "“", "the character U+201C"),
    ]);
}

#[test]
fn what_is_not_modelled_is_refused_by_name() {
    assert_refused(&[
        ("recv a from any", "any", "receives from any source"),
        ("recv a from *", "*", "receives from any source"),
        ("recv a from -1", "-1", "receives from any source"),
        ("batch { recv a from MPI_ANY_SOURCE }", "MPI_ANY_SOURCE", "receives from any source"),
        ("stream s { read a", "stream s", "never closed"),
        ("stream host { sync }", "sync", "holds only"),
        ("wait_stream host", "wait_stream host", "nothing needs to wait"),
        ("with stream s:", "with", "only by a block"),
        ("send a to 1 on s2", "on", "only by a block"),
        ("send a to 1 stream 2", "stream", "only by a block"),
        ("read a on stream 2", "on", "only by a block"),
        ("thread 1:", "thread", "threads"),
        ("rank 1 thread 0:", "thread", "threads"),
        ("g = cuda_graph { }", "cuda_graph", "graph capture"),
        ("begin capture", "begin", "graph capture"),
        ("cudaStreamBeginCapture s", "cudaStreamBeginCapture", "graph capture"),
        ("record_stream a s", "record_stream", "`record_stream` is not"),
    ]);
}

#[test]
fn a_message_holds_no_control_characters() {
    let invalid = refused(&on_rank_0(r#"wait "\u001b[2J\n""#));
    assert_eq!(invalid.message(), r"unknown handle `\u{1b}[2J\n`");
    assert!(!invalid.to_string().contains(char::is_control));
}
