//! The held-out bugs. Whoever works on the search must read neither this nor the library, which
//! has their slips.

/// Declares the bugs that it is given, and then these.
macro_rules! with_held_out {
    ($($seen:tt)*) => { bugs! { { $($seen)* }

    // The rest are held out.

    /// Whether a message fits inline is judged by its elements, and not its bytes.
    // Nothing fails without a message.
    InlineLimitCountsElements: 1, one_by_one(&["f32[17]"]);

    /// A connection's first frame rides in the request to connect, even if it doesn't fit.
    // Nothing fails without a message.
    ConnectRequestCutsFrame: 1, one_by_one(&["u8[197]"]);

    /// Chunks after the first are placed from the start of the allocation, and not of the receive.
    // Nothing fails without a message.
    LaterChunksOmitOffset: 1, "ranks 2
        rank 0: buf a u8[16385]; send a to 1
        rank 1: buf x u8[16386]; recv x[1..16386] from 0";

    /// A barrier clears away the unexpected messages, as if all were its own.
    // A barrier has no messages, and there must be one to lose.
    BarrierDrainsUnexpected: 1, pair(&["u8[1]"],
        "h = send b0 to 1; barrier; wait h", "sleep 1ms; barrier; recv b0 from 0");

    /// `READY` raises no interrupt, so a receiver that has stopped spinning sleeps through it.
    // Nothing fails without a message.
    OfferRaisesNoInterrupt: 1, pair(&["u8[4065]"],
        "sleep 1ms; sleep 1ms; send b0 to 1", "recv b0 from 0");

    /// A freed range includes its end, so the next allocation loses its registrations too.
    // The freed buffer needs no message of its own.
    FreeForgetsNeighbour: 1, pair(&["u8[1]", "u8[65537]"],
        "h = send b1 to 1; free b0; wait h", "recv b1 from 0");

    /// An empty receive completes at once, and leaves its message to the next receive.
    // The empty message does no harm until another's receive takes it.
    EmptyReceiveSkipsMatching: 2, one_by_one(&["u8[0]", "u8[1]"]);

    /// Unexpected eager messages are searched before unexpected offers, whichever came first.
    // One overtakes, and one is overtaken.
    EagerSearchedBeforeOffers: 2, received_late(&["u8[4065]", "u8[1]"]);

    /// Only a batch's last send to a peer is waited for, as if the earlier ones ended before it.
    // One is the last, and one is earlier.
    OnlyLastSendSignalled: 2, pair(&["u8[4065]", "u8[1]"],
        "batch { send b0 to 1; send b1 to 1 }; write b0", "recv b0 from 0; recv b1 from 0");

    /// A new registration replaces those that it overlaps, though their keys may be on offer.
    // A message registers once at most.
    OverlapReplacesRegistration: 2, pair(&["u8[65538]"; 2],
        "batch { send b0[0..65537] to 1; send b0[1..65538] to 1 }",
        "recv b0[0..65537] from 0; recv b1[0..65537] from 0");

    /// An open offer holds its rank's copy engine, so that rank pulls nothing until `DONE`.
    // No rank sends to itself, so the offer and the pull are of two messages.
    OfferHoldsCopyEngine: 2, pair(&["u8[4065]"; 2],
        "batch { send b0 to 1; recv b1 from 1 }", "batch { send b1 to 0; recv b0 from 0 }");

    /// The rails take turns to have the first stripe, but the stripes land in the rails' order.
    // The first read starts on the first rail.
    StripesLandInRailOrder: 2, "ranks 3
        rank 0: buf a u8[65537]; send a to 2; send a to 2
        rank 2: buf x u8[65537]; recv x from 0; recv x from 0";

    /// Each rank numbers the subgroups in the order of its own first messages in them.
    // Both ends of a lone message give its group the first number.
    ContextNumberedAtFirstUse: 2, "ranks 3; group g = 0 1; group k = 0 2
        rank 0: buf a u8[1]; send a to 1 in g; send a to 2 in k
        rank 1: buf x u8[1]; recv x from 0 in g
        rank 2: buf x u8[1]; recv x from 0 in k";

    /// Taking the last unexpected message leaves the list's tail on it, unless the list is empty.
    // One stays in the list, one is taken from behind it, and one is linked to that.
    UnexpectedTailDangles: 3, pair(&["u8[1]"],
        "h = send b0 to 1; send b0 to 1 tag 1; sleep 1ms; send b0 to 1; wait h",
        "sleep 1ms; recv b0 from 0 tag 1; sleep 1ms; recv b0 from 0; recv b0 from 0");

    /// A header omits a tag that repeats the last, but only the receiver counts `DONE` as the last.
    // One states the tag, one omits it, and the `DONE` between them answers a third.
    DoneOverwritesLastTag: 3, pair(&["u8[1]", "u8[4065]"],
        "send b0 to 1; recv b1 from 1 tag 1; send b0 to 1",
        "recv b0 from 0; send b1 to 0 tag 1; recv b0 from 0");

    /// `DONE` rides on a queued eager frame, even if that already carries one.
    // One is the frame, and two are answered.
    PiggybackOverwritesDone: 3, pair(&["u8[4065]", "u8[4065]", "u8[1]"],
        "batch { send b0 to 1; send b1 to 1; recv b2 from 1 }",
        "batch { recv b0 from 0; recv b1 from 0; send b2 to 0 }");

    /// Closing a connection frees the unexpected messages from that peer.
    // Frames to three peers close one, and the message that waits has drawn no frame yet.
    DisconnectPurgesUnexpected: 4, "ranks 4
        rank 0: buf a u8[1]; sleep 1ms; send a to 1; send a to 2; send a to 3
            sleep 1ms; recv a from 1
        rank 1: buf a u8[1]; buf x u8[1]; batch { send a to 0; recv x from 0 }
        rank 2: buf x u8[1]; recv x from 0
        rank 3: buf x u8[1]; recv x from 0";

    /// A payload that straddles the end of the bounce ring is copied out only as far as that end.
    // Four of the longest take 16,256 of its 16,384 bytes.
    BounceCopyDoesNotWrap: 5, one_by_one(&["u8[4064]"; 5]);

    /// A hit in the cache isn't counted as a user, so its registration may be evicted.
    // Only a fifth registration evicts one, and a hit makes none.
    CacheHitNotCounted: 6, pair(&["u8[65537]"; 5],
        &format!("send b0 to 1; batch {{ {} }}", each(&["u8[65537]"; 5], "send b# to 1")),
        &format!("recv b0 from 0; {}", each(&["u8[65537]"; 5], "recv b# from 0")));

    /// The op that finds a batch's work list full submits the list, but isn't put on the next.
    // A list holds eight, and no rank has both ends of a message.
    FullWorkListDropsOp: 9, batched(&["u8[1]"; 9]);

    /// A shared frame returns a credit for each of its messages.
    // Two share the frame. Once it has been read, nine more frames must be in the ring together.
    CreditForEachMessage: 11, pair(&["u8[1]"],
        &format!("batch {{ send b0 to 1; send b0 to 1 }}; {}", ["send b0 to 1"; 9].join("; ")),
        &["recv b0 from 0"; 11].join("; "));

    /// A frame's count of messages has four bits.
    // They count to 15.
    FrameCountWraps: 16, batched(&["u8[1]"; 16]);

    /// A receive that finds its message waiting doesn't go back to the pool.
    // Thirty-two empty the pool, and the next gets none.
    LateReceiveLeaksRequest: 33, received_late(&["u8[1]"; 33]);

    } };
}

pub(super) use with_held_out;
