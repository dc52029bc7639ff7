//! The released paths of `p2pfuzz`.

released! {
    p2pfuzz {
        use { hw schedule sim }
        fields Campaign { seed max_ranks time grace runs max_findings max_memory unpromised first
            from known target interrupt }
        impl Campaign { new length }
        fields Document { name text format schedule plan }
        impl Document { load cell }
        variants Error { Backend(0) Invalid(0) Unsound(profile verdict) Tester(0) }
        variants Format { Schedule Pipeline }
        variants LoadError { Unreadable(name source) Invalid(name text invalid) }
        fields Runner { patience }
        impl Runner { new profile capabilities backend restart reseed set_switch run repeat }
        fields Tally { runs failures first_failure }
        impl Tally { record rate }
    }
    p2pfuzz::campaign {
        use { Campaign }
        variants Event { Progress(0) Shrinking(0) Explaining(0) Found(0) CutShort(0) }
        fields Replay { still_fails sightings }
        fields Summary { schedules messages coverage findings known interrupted }
    }
    p2pfuzz::compare {
        use { classify }
        fields Failure { symptom alternatives rank step suspects diff summary observation
            first_write }
        impl Failure { could_be }
        variants Symptom { Untouched Zeros Garbage Bitflip Truncated Overrun WrongMessage Late Hang
            Crash Error }
        impl Symptom { name is_stop }
    }
    p2pfuzz::diagnose {
        use { render render_invalid }
        fields CheckResult { file profile verdict problems problem_count warnings }
        impl Diagnosis { results new is_ok reports }
        fields Entry { kind message lines origins notes help defect }
    }
    p2pfuzz::export {
        use { fitting_profile reproducer }
        fields Commands { prepare build run }
        impl Commands { lines }
        variants Device { Gpu Cpu Host }
        variants Guards { BehindReceives Hit(0) }
        variants Language { Python Cpp }
        impl Language { profiles extension }
        fields Options { language profile stem about setup guards attempts }
        impl Options { new }
        fields Reproducer { file_name language ranks source commands busy_seconds warnings }
        fields Setup { device transport ccl_root groups_unbatched_ops shares_gpu settings
            settings_by_rank }
    }
    p2pfuzz::finding {
        use { JSON_FILE KnownError MINIMAL_FILE check_out load load_all save }
        fields Entry { symptom dir ranks messages found_after shrink_runs failures runs confirmed
            needs resembles }
        fields Explanation { needs conditions passes_when }
        fields Finding { target profile minimal failure original found_after shrink_runs failures
            runs duplicates explanation resembles environment }
        impl Finding { new is_confirmed }
        fields Known { dir symptom conditions minimal backend arguments profile failures runs
            failure }
        fields Rate { failures runs }
        variants SaveError { Unwritable(out source) Invalid(0) }
        fields Saved { dir entry reproducer trial }
        impl Saved { try_reproducer }
        struct Target { name arguments simulated }
        variants Trial { NotRun(reason) Ran(rate output workaround) }
        fields Workaround { description schedule switch runs }
    }
    p2pfuzz::generate {
        use { schedules }
        impl Coverage { covered missed out_of_reach missed_pairs pair_counts }
        fields Space { profile min_ranks max_ranks max_memory unpromised costly }
        impl Space { strategy new schedule obstacle }
    }
    p2pfuzz::import {
        use { pipeline }
        fields Cell { text span row column }
        impl Cell { at position }
    }
    p2pfuzz::picture {
        use { of_failure of_schedule }
    }
    p2pfuzz::qualify {
        use { run_b60_tests write_junit write_snapshot }
        fields Check { name status detail seconds }
        impl Check { took }
        fields Component { name found detail }
        fields Gpus { loader devices usable peer_access }
        impl Gpus { find test_peer_copies describe }
        fields Inventory { components gpus peer_copies }
        impl Inventory { take }
        variants Replay { Reproduced(runs) NotReproduced(runs) FailedOtherwise(symptom)
            Skipped(reason) }
        impl Replay { of }
        fields Stage { name checks schedules messages coverage environment }
        impl Stage { has }
        variants Status { Passed Failed Known Skipped Unfinished }
        enum Verdict { Passed Failed Incomplete }
        impl Verdict { of }
    }
    p2pfuzz::qualify::litmus {
        use { readings }
        variants Agreement { Agrees Allowed NotObservable KnownDefect Contradicts }
        fields Reading { rule promised observed agreement note schedule }
        impl Reading { HEADING }
    }
    p2pfuzz::record {
        fields Cut { rank traced at blocked failed error }
        variants Ending { Exited(0) TimedOut(0) Interrupted }
        impl Ending { is_success }
        fields Note { message at ranks }
        struct Program { command timeout }
        impl Program { record }
        variants RecordError { CannotStart(program source) Nothing(ending why) Broken(0) Spool(0)
            Session(0) }
        fields Recording { schedule notes cuts }
        impl Recording { is_empty }
        impl Review { new is_ok }
    }
    p2pfuzz::reduce {
        use { own_problem reduce }
    }
    p2pfuzz::report {
        use { summary }
    }
    p2pfuzz::report::escape {
        use { command line path shell_word }
    }
    p2pfuzz::shrink {
        use { shrink }
        fields Limits { deadline interrupt max_ranks max_memory }
        fields Shrunk { minimal failure original shrink_runs confirmation }
    }
    p2pfuzz::workload {
        fields Options { ranks rounds size dtype batched }
        impl Options { new }
        variants Pattern { Halo Ring OneForwardOneBackward Interleaved RingAttention AllToAll
            ExpertRebalance }
        impl Pattern { ALL name summary can_unbatch build }
    }
}
