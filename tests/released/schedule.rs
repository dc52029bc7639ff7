//! The released paths of `p2pfuzz-schedule`.

released! {
    p2pfuzz_schedule {
        use { Backend PerDimension Rank did_you_mean is_printable printable }
        enum Action { Buf(0) Single(handle transfer) Batch(handle members) Collective(handle group)
            Barrier(0) Wait(0) Drop(0) Read(0) Write(0) Free(0) Sync Sleep(micros) }
        impl Action { transfers transfers_mut handle }
        variants BackendError { Missing(0) Refused(0) Failed(0) Interrupted }
        struct Buffer { name dtype len specials }
        fields Capabilities { name profile simulated max_ranks switches }
        struct Diff { read first last wrong_bytes sample healed }
        impl Diff { SAMPLE_BYTES sample_range sample_offset between }
        enum Direction { Send Recv }
        impl Direction { opposite }
        variants Dtype { U8 I8 F16 Bf16 F32 I32 F64 I64 }
        impl Dtype { ALL size fraction_bits is_float name torch_name }
        struct Environment { facts devices libraries settings }
        struct Group { name members }
        struct GroupId { 0 }
        impl GroupId { WORLD declared declared_index }
        struct GuardHit { slot offset wrong_bytes }
        impl Invalid { at within message advice span line }
        fields Launch { world seed switch }
        impl Launch { new }
        struct Library { path version ranks }
        impl Lines { new line_of span_of }
        struct Member { transfer source }
        impl Name { numbered number index }
        impl Names { intern buffer handle group label file }
        struct Observation { stops diffs guard_hits }
        impl Observation { is_clean }
        struct Origin { file line }
        enum Part { Whole Range(0) View(0) }
        enum Patience { Normal Long }
        struct Plan { world ranks steps slots posts ops fills reads layouts runs writes }
        impl Plan { lower expected op_ids post_ids read_ids messages peak_memory renumber_writes
            rank_of statement op_source }
        impl RankBuilder { name buf transfer start wait free barrier sleep }
        struct Ref { buffer part }
        impl Ref { range }
        struct Schedule { groups ranks names }
        impl Schedule { new rank messages group_name }
        struct Source { span origin }
        struct Span { start end }
        impl Span { NONE of range }
        struct Statement { action source }
        struct Stop { rank step kind }
        enum StopKind { Error(0) Crash(0) Stuck }
        struct Switch { 0 }
        struct Transfer { direction data peer tag group label }
        impl Transfer { tagged in_group labelled }
        struct View { offset shape strides }
        struct World { ranks groups }
        impl World { group_ids size member members group_rank }
    }
    p2pfuzz_schedule::limits {
        use { BUFFER_BYTES FILE_BYTES GROUPS NAME_BYTES RANKS SLEEP_MICROS STATEMENTS
            VIEW_DIMENSIONS VIEW_PIECES }
    }
    p2pfuzz_schedule::payload {
        use { GUARD_BYTE GUARD_BYTES MULTIPLIER TEST_VECTORS WRITE_STRIDE bytes_of identify
            special_values }
        struct Run { write offset len }
        struct Write { id specials }
        impl Write { fill }
    }
    p2pfuzz_schedule::plan {
        use { IdIter Ids Plan }
        struct Extent { slot offset len }
        impl Extent { range }
        struct Fill { extent write }
        struct FillId { 0 }
        impl FillId { index }
        struct Layout { shape strides dense pieces }
        struct LayoutId { 0 }
        impl LayoutId { index }
        impl Lowering { lower }
        struct Op { post direction rank peer group_peer tag label dtype elements extent layout }
        struct OpId { 0 }
        impl OpId { index }
        struct Post { kind rank group ops step handle }
        struct PostId { 0 }
        impl PostId { index }
        enum PostKind { Single Batch Collective Barrier }
        struct RankPlan { steps slots posts reads }
        struct Read { extent step expected }
        struct ReadId { 0 }
        impl ReadId { index }
        struct Slot { rank name dtype bytes write front_guard replaces }
        impl Slot { front_guard_bytes guarded_bytes }
        struct SlotId { 0 }
        impl SlotId { index }
        struct Step { kind statement }
        struct StepId { 0 }
        impl StepId { index }
        enum StepKind { Alloc(0) Fill(0) Read(0) Free(0) Post(0) Wait(0) Drop(0) Sync Sleep(0)
            Finish }
    }
    p2pfuzz_schedule::text {
        use { decode format_micros parse parse_and_lower }
        struct Printer { 0 }
        impl Printer { action transfer reference }
    }
}
