//! The released paths of `p2pfuzz-sim`.

released! {
    p2pfuzz_sim {
        struct Channel { comm source destination tag }
        struct CommId { 0 }
        impl Matching { new rematch partner comm comm_count group_of pair_of channels channel_index
            collectives }
        fields Profile { name gpu tags_select pair_communicators lazy_communicators
            lazy_connections batch_rounds posts_in_order posts_may_block waits_on_stream
            sync_completes must_wait self_send dense_views longer_receives sources }
        impl Profile { GLOO MPI NCCL NCCL_EAGER XCCL ONECCL ALL evidence named }
    }
    p2pfuzz_sim::check {
        use { cautions check }
        enum Access { Read(0) Write(0) Free(0) Op(0) }
        impl Access { site }
        enum Caution { Grouping(op partner apart_from) CommunicatorOrder(cycle) }
        impl Checker { new report verdict cautions }
        fields Deadlock { root behind hidden_by }
        enum Difference { Label Tag Dtype Count Layout }
        enum HiddenBy { Buffering NonBlockingPosts Either Both BufferingOnceConnected }
        enum Hold { Wait(0) Sync(0) SetUp BlockingPost Order Round }
        impl Hold { step }
        struct Hop { waiter meeting awaited hold via }
        enum Meeting { Message Collective Creation Connection }
        enum Problem { Unsupported(op refusal) Mismatch(send recv difference)
            BarrierMeetsCollective(barrier collective) Race(0) NeverWaited(post dropped)
            Deadlock(0) }
        impl Problem { kind sites }
        struct Race { op access until }
        enum Refusal { SelfSend SelfSendOutsideBatch SparseView DenseView }
        fields Report { problems }
        impl Report { verdict is_ok }
        enum Root { Cycle(0) NoPartner(op near_miss) Absent(post meeting rank count) }
        impl Root { sites ranks }
        enum Site { Op(0) Post(0) Step(0) }
        impl Site { step source rank }
        enum Verdict { Unsupported Mismatch Race Deadlock Ok }
    }
    p2pfuzz_sim::fault {
        use { catalogue parse_bytes tripped }
        enum Comparison { Equal NotEqual Less AtMost Greater AtLeast }
        impl Comparison { ALL symbol holds }
        variants Condition { Flag(0) FlagAt(0 1) Compare(0 1 2) Dtype(0) Chance(0) }
        impl Condition { holds }
        struct Conditions { 0 }
        impl Conditions { hold chance }
        fields Defect { name behaviour model source releases known profiles way_around }
        impl Defect { named fault affects }
        variants Effect { Untouched Zeros Garbage Scatter Bitflip Truncate Overrun Stale Swap Late
            EarlySend Serial SerialRecv Hang Crash Error }
        impl Effect { ALL name description symptom is_on_data }
        fields Facts { send recv bytes dtype src dst nth batch_ops in_flight chunks send_flags
            recv_flags }
        impl Facts { of flags flags_at has quantity }
        struct Fault { effect conditions }
        impl Fault { applies_to }
        variants Flag { Batched Single ToSelf Subgroup Misaligned NotLast Reused SecondWait Dropped
            RecvFirst Overwritten Strided Tagged Specials Shared Renumbered }
        impl Flag { ALL name description }
        impl Flags { has with bits iter }
        enum Known { Measured Read Reported }
        variants Quantity { Bytes BatchOps Nth Src Dst InFlight Chunks }
        impl Quantity { ALL name description }
        impl Survey { restart take_back messages }
        fields Tripped { defect op messages }
    }
    p2pfuzz_sim::machine {
        impl Simulator { new }
    }
    p2pfuzz_sim::predict {
        use { predict }
        variants Likeness { Displaced Neighbour(0) Rewritten(0) Spill(0) Straggler(0) }
        impl Predictor { predict }
        impl Provenance { new stages witnesses }
        struct Rival { likeness bytes }
        fields Stage { window place recv rivals }
    }
    p2pfuzz_sim::profile {
        use { Profile }
        enum Basis { Measured Read Assumed }
        fields Evidence { basis source rules }
        variants Rule { TagsSelect PairCommunicators LazyCommunicators LazyConnections BatchRounds
            PostsInOrder PostsMayBlock WaitsOnStream SyncCompletes MustWait SelfSend DenseViews
            LongerReceives }
        impl Rule { ALL text holds answer }
        enum SelfSend { Never OneBatch Always }
    }
}
