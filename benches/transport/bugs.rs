//! The planted bugs. Each has its slip, why no fewer messages can show it, that number, and a
//! witness: a schedule with that many messages that fails on a fresh launch.

mod held_out;

macro_rules! bugs {
    (
        { $($(#[$slip:meta])* $bug:ident: $fewest:literal, $witness:expr;)* }
        $($(#[$held_slip:meta])* $held:ident: $held_fewest:literal, $held_witness:expr;)*
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
        pub enum Bug {
            $($(#[$slip])* $bug,)*
            $($(#[$held_slip])* #[value(hide = true)] $held,)*
        }

        /// The bugs that whoever works on the search must not see, and that only `--held-out` runs.
        pub const HELD_OUT: &[Bug] = &[$(Bug::$held),*];

        impl Bug {
            pub const ALL: &[Self] = &[$(Self::$bug,)* $(Self::$held,)*];

            pub fn fewest_messages(self) -> usize {
                match self {
                    $(Self::$bug => $fewest,)*
                    $(Self::$held => $held_fewest,)*
                }
            }

            /// In `.p2p` text.
            pub fn witness(self) -> String {
                match self {
                    $(Self::$bug => $witness.into(),)*
                    $(Self::$held => $held_witness.into(),)*
                }
            }
        }
    };
}

held_out::with_held_out! {
    /// The header's tag is a signed 16-bit field, so tags from 32,768 on match nothing.
    // Nothing fails without a message.
    TagSignExtended: 1, "ranks 2
        rank 0: buf a u8[1]; send a to 1 tag 32768
        rank 1: buf x u8[1]; recv x from 0 tag 32768";

    /// Matching ignores the group, so two groups that are used in opposite orders cross.
    // It takes two to cross.
    MatchOmitsGroup: 2, "ranks 2; group g = 0 1
        rank 0: buf a u8[1]; buf b u8[1]; h = send a to 1; send b to 1 in g; wait h
        rank 1: buf x u8[1]; buf y u8[1]; recv y from 0 in g; recv x from 0";

    /// A receive takes the newest unexpected message that matches.
    // With one, the newest is the oldest.
    UnexpectedNewestFirst: 2, received_late(&["u8[1]"; 2]);

    /// A matched receive's place in the queue goes to the last one.
    // Two must be left to be out of order.
    PostedQueueSwapRemoves: 3, batched(&["u8[1]"; 3]);

    /// Unexpected eager messages get 16 KiB, and no more.
    // Four of the longest take 16,256 bytes.
    UnexpectedPoolNeverGrows: 5, received_late(&["u8[4064]"; 5]);

    /// The eager limit is a slot's size, with no room left for the header.
    // Nothing fails without a message.
    EagerLimitOmitsHeader: 1, one_by_one(&["u8[4065]"]);

    /// Offsets into a batch's gathered bytes have 16 bits.
    // The last must start at 65,536 or later, and 16 eager messages reach only 65,024.
    GatherOffsetWraps: 18, batched(&["u8[4064]"; 18]);

    /// A batch rings the doorbells of its first two peers only.
    // One for each of three peers.
    DoorbellListTooShort: 3, "ranks 4
        rank 0: buf a u8[1]; batch { send a to 1; send a to 2; send a to 3 }
        rank 1: buf x u8[1]; recv x from 0
        rank 2: buf x u8[1]; recv x from 0
        rank 3: buf x u8[1]; recv x from 0";

    /// A frame takes another message if there is room for its start.
    // Seven small messages take at most 3,584 of its 4,064 bytes.
    RoomCheckOmitsMessage: 8, batched(&["u8[512]"; 8]);

    /// Messages that share a frame all get the tag of the first.
    // It takes two to share.
    FrameSharesFirstTag: 2, "ranks 2
        rank 0: buf a u8[1]; batch { send a to 1; send a to 1 tag 1 }
        rank 1: buf x u8[1]; recv x from 0; recv x from 0 tag 1";

    /// The receiver doesn't skip the padding between the messages of a frame.
    // The first has no padding in front.
    UnpackOmitsPadding: 2, batched(&["u8[1]", "f32[1]"]);

    /// A length of 0 is taken for the end of a frame.
    // The empty one arrives, and the next is lost.
    EmptyMessageEndsFrame: 2, batched(&["u8[0]", "u8[1]"]);

    /// The last message's descriptor is used again if the count is the same, whatever the dtype.
    // One leaves the descriptor, and one uses it.
    DescriptorKeepsDtype: 2, one_by_one(&["u8[1]", "f32[1]"]);

    /// The sender starts with nine credits for eight slots.
    // The ninth frame overwrites the first.
    OneCreditTooMany: 9, received_late(&["u8[1]"; 9]);

    /// An eager frame with no bytes doesn't return its credit.
    // Eight use up the credits, and the ninth waits.
    EmptyFrameKeepsCredit: 9, one_by_one(&["u8[0]"; 9]);

    /// A slot's flags are set, but never cleared.
    // The ninth frame is the first to reuse a slot.
    SlotKeepsFlags: 9, one_by_one(&[&["u8[4065]"][..], &["u8[1]"; 8]].concat());

    /// Sequence numbers wrap at the sender, but not at the receiver.
    // The ends agree on the first 64 frames.
    SequenceWrapsAtOneEnd: 65, one_by_one(&["u8[1]"; 65]);

    /// When two ranks connect to each other at once, the loser's queued frames are dropped.
    // One in each direction: an answer finds its peer connected.
    CrossedConnectDropsQueue: 2, "ranks 2
        rank 0: buf a u8[1]; buf x u8[1]; batch { send a to 1; recv x from 1 }
        rank 1: buf a u8[1]; buf x u8[1]; batch { send a to 0; recv x from 0 }";

    /// Closing a connection resets only the sender's sequence number.
    // The third peer evicts the first, which is then used again.
    ReconnectKeepsSequence: 4, "ranks 4
        rank 0: buf a u8[1]; send a to 1; send a to 2; send a to 3; sleep 1ms; send a to 1
        rank 1: buf x u8[1]; recv x from 0; recv x from 0
        rank 2: buf x u8[1]; recv x from 0
        rank 3: buf x u8[1]; recv x from 0";

    /// `DONE` is addressed by the sender's number in the group.
    // Nothing fails without a message.
    DoneSentToGroupRank: 1, "ranks 3; group g = 1 2
        rank 1: buf a u8[4065]; send a to 2 in g
        rank 2: buf x u8[4065]; recv x from 1 in g";

    /// `DONE` completes the oldest offer, and not the one that it names.
    // With one, that is the oldest.
    DoneRetiresOldest: 2, "ranks 2
        rank 0: buf a u8[4065]; h = send a to 1; send a to 1 tag 1; wait h
        rank 1: buf x u8[4065]; recv x from 0 tag 1; recv x from 0";

    /// Cookies go round four values, whether or not they are still in use.
    // The fifth offer is the first to repeat one.
    CookieReusedTooSoon: 5, received_late(&["u8[4065]"; 5]);

    /// The last chunk's length is the remainder, which is 0 for a multiple of a chunk.
    // Nothing fails without a message.
    LastChunkIsRemainder: 1, one_by_one(&["u8[16384]"]);

    /// The staging buffer keeps the size that its first message needed.
    // One sizes it, and a longer one doesn't fit.
    StagingSizedOnce: 2, one_by_one(&["u8[4065]", "u8[4066]"]);

    /// Staging loads 16 bytes at a time, from an address that is rounded down.
    // Nothing fails without a message.
    SourceRoundedDown: 1, "ranks 2
        rank 0: buf a u8[4066]; send a[1..4066] to 1
        rank 1: buf x u8[4065]; recv x from 0";

    /// The copy kernel for `f32` is built with fast math, and turns -0 into 0.
    // Nothing fails without a message.
    KernelDropsSignOfZero: 1, one_by_one(&["f32[1017] specials"]);

    /// A registration outlives its buffer, and serves the next one at that address.
    // One registers the old pages, and one reads them.
    FreeKeepsRegistration: 2, "ranks 2
        rank 0: buf a u8[65537]; send a to 1; free a; buf b u8[65537]; send b to 1
        rank 1: buf x u8[65537]; recv x from 0; recv x from 0";

    /// A registration is reused if it covers the start of the buffer.
    // One fills the cache, and one hits it.
    CacheHitOmitsLength: 2, "ranks 2
        rank 0: buf a u8[65538]; send a[0..65537] to 1; send a to 1
        rank 1: buf x u8[65538]; recv x[0..65537] from 0; recv x from 0";

    /// A part of a registered buffer is read from the start of the registration.
    // One fills the cache, and one hits it.
    CacheHitOmitsOffset: 2, "ranks 2
        rank 0: buf a u8[65538]; send a to 1; send a[1..65538] to 1
        rank 1: buf x u8[65538]; recv x from 0; recv x[0..65537] from 0";

    /// The oldest registration is evicted even if a peer has yet to read it.
    // The cache holds four.
    EvictsWhileInUse: 5, batched(&["u8[65537]"; 5]);

    /// The copy kernel's last store is a whole vector, even past the end of the receive.
    // Nothing fails without a message.
    TailStoresWholeVector: 1, "ranks 2
        rank 0: buf a u8[4065]; send a to 1
        rank 1: buf x u8[4066]; recv x[0..4065] from 0";

    /// A message is staged while the last chunk of the one before has yet to be copied out.
    // A message waits for its own chunks.
    StagedOverPendingCopy: 2, batched(&["u8[4065]"; 2]);

    /// Between hosts, each rail reads half of the elements, rounded down.
    // Nothing fails without a message.
    RailsDropOddElement: 1, "ranks 3
        rank 0: buf a u8[65537]; send a to 2
        rank 2: buf x u8[65537]; recv x from 0";

    /// A receiver finds its mapping of a registration by the key alone, whoever's key it is.
    // One leaves the mapping, and one from another peer finds it.
    MappingOmitsOwner: 2, "ranks 3
        rank 0: buf x u8[65537]; recv x from 1; recv x from 2
        rank 1: buf a u8[65537]; send a to 0
        rank 2: buf a u8[65537]; send a to 0";

    /// A freed buffer leaves the cache, but keeps its region on the adapter.
    // A message registers once at most. Twelve leak the spare regions, and the next gets none.
    FreeLeaksRegion: 13, format!("ranks 2\nrank 0: {}\nrank 1: buf x u8[65537]; {}",
        ["buf a u8[65537]; send a to 1; free a"; 13].join("; "),
        ["recv x from 0"; 13].join("; "));

    /// A receive that finds its offer waiting queues `DONE`, but rings no doorbell.
    // Nothing fails without a message.
    LateReceiveOmitsDoorbell: 1, received_late(&["u8[4065]"]);

    /// An offer that waits long for its receive is taken for lost, and is made again.
    // The copy does no harm until a second receive takes it.
    SlowOfferIsRepeated: 2, pair(&["u8[4065]"; 2], "send b0 to 1; send b1 to 1",
        "sleep 1ms; sleep 1ms; recv b0 from 0; recv b1 from 0");

    /// Closing a connection forgets the offers that are still open on it.
    // Only a third peer closes one, and each peer takes a message.
    DisconnectDropsOffers: 3, "ranks 4
        rank 0: buf a u8[4065]; batch { send a to 1; send a to 2; send a to 3 }
        rank 1: buf x u8[4065]; recv x from 0
        rank 2: buf x u8[4065]; recv x from 0
        rank 3: buf x u8[4065]; recv x from 0";

    /// The last send's route is used again for the same number in another group.
    // One leaves the route, and one uses it.
    RouteOmitsGroup: 2, "ranks 3; group g = 0 2
        rank 0: buf a u8[1]; send a to 1; send a to 2 in g
        rank 1: buf x u8[1]; recv x from 0
        rank 2: buf x u8[1]; recv x from 0 in g";

    /// A handle is signalled if its first request finishes before the second is counted.
    // No rank sends to itself, so the two requests are of two messages.
    HandleSignalledWhilePosting: 2, pair(&["u8[1]"; 2],
        "batch { send b0 to 1; recv b1 from 1 }", "recv b0 from 0; send b1 to 0");

    /// The host's copy of the last eager buffer is still used after its batch.
    // One leaves the copy, and one sends it.
    HostCopyOutlivesBatch: 2, pair(&["u8[1]"],
        "send b0 to 1; write b0; send b0 to 1", "recv b0 from 0; recv b0 from 0");

    /// A small message joins its batch's last shared frame, even if others are queued behind that.
    // One opens the frame, one is behind it, and one overtakes.
    SmallMessageJoinsEarlierFrame: 3, batched(&["u8[1]", "u8[513]", "u8[1]"]);

    /// An eager send that must wait for a credit completes at once, but reads its buffer later.
    // Eight frames have credits.
    WaitingSendKeepsPointer: 9, pair(&["u8[1]"],
        &format!("{}; write b0", ["send b0 to 1"; 9].join("; ")),
        &["recv b0 from 0"; 9].join("; "));

    /// A doorbell gets one poll, even if that comes back full.
    // A poll takes 16 frames, and every frame has a doorbell after it.
    DoorbellPolledOnce: 17, batched(&["u8[513]"; 17]);

    /// The ring of posted receives grows by a plain copy, even if it has wrapped.
    // One moves its head and is gone, four fill it, and one more makes it grow.
    QueueGrowsWithoutUnwrapping: 6, pair(&["u8[1]"; 5],
        &format!("send b0 to 1; sleep 1ms; {}", each(&["u8[1]"; 5], "send b# to 1")),
        &format!("recv b0 from 0; batch {{ {} }}", each(&["u8[1]"; 5], "recv b# from 0")));
}

/// Rank 0 sends rank 1 a buffer of each of these types, and both wait for each in turn.
fn one_by_one(types: &[&str]) -> String {
    pair(types, &each(types, "send b# to 1"), &each(types, "recv b# from 0"))
}

/// The same messages, in one batch at each end.
fn batched(types: &[&str]) -> String {
    let batch = |op| format!("batch {{ {} }}", each(types, op));
    pair(types, &batch("send b# to 1"), &batch("recv b# from 0"))
}

/// The same messages, all sent before the first is received.
fn received_late(types: &[&str]) -> String {
    let sends = format!("{}; {}", each(types, "h# = send b# to 1"), each(types, "wait h#"));
    pair(types, &sends, &format!("sleep 1ms; {}", each(types, "recv b# from 0")))
}

fn pair(types: &[&str], sends: &str, recvs: &str) -> String {
    let bufs: String = types.iter().enumerate().map(|(n, of)| format!("buf b{n} {of}; ")).collect();
    format!("ranks 2\nrank 0: {bufs}{sends}\nrank 1: {bufs}{recvs}")
}

/// `statement` for each message, with its number in place of `#`.
fn each(types: &[&str], statement: &str) -> String {
    let numbered = (0..types.len()).map(|n| statement.replace('#', &n.to_string()));
    numbered.collect::<Vec<_>>().join("; ")
}
