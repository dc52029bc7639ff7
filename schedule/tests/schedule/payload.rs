//! The bytes of writes, and comparing against them.

use std::collections::HashSet;

use p2pfuzz_schedule::payload::{self, MULTIPLIER, Run, WRITE_STRIDE, Write};
use p2pfuzz_schedule::plan::ReadId;
use p2pfuzz_schedule::{Diff, Dtype};

fn plain(id: u32) -> Write {
    Write { id, specials: None }
}

fn bytes(write: Write, offset: u64, len: u64) -> Vec<u8> {
    payload::bytes_of(&[Run { write, offset, len }], 0..len)
}

/// One byte, as the module's documentation defines it.
fn defined_byte(Write { id, specials }: Write, position: u64) -> u8 {
    if let Some(dtype) = specials
        && let element = position / dtype.size()
        && element % 2 == 1
    {
        let value =
            payload::special_values(dtype).unwrap()[(element / 2 + u64::from(id)) as usize % 8];
        return value.to_le_bytes()[(position % dtype.size()) as usize];
    }
    let x = (u64::from(id).wrapping_mul(WRITE_STRIDE) + position / 8).wrapping_mul(MULTIPLIER);
    (x ^ (x >> 32)).to_le_bytes()[position as usize % 8].max(1)
}

#[test]
fn the_test_vectors_hold() {
    #[derive(serde::Deserialize)]
    struct Vector {
        write: u32,
        specials: Option<Dtype>,
        offset: u64,
        hex: String,
    }
    #[derive(serde::Deserialize)]
    struct Vectors {
        formulas: payload::Formulas,
        runs: Vec<Vector>,
    }
    let Vectors { formulas, runs } = serde_json::from_str(payload::TEST_VECTORS).unwrap();
    assert!(!runs.is_empty());
    for Vector { write: id, specials, offset, hex } in runs {
        // From the start of an element, and from within one.
        for skipped in [0, 1] {
            let mut made = vec![0; hex.len() / 2 - skipped];
            formulas.fill(Write { id, specials }, offset + skipped as u64, &mut made);
            let made: String = made.iter().map(|byte| format!("{byte:02x}")).collect();
            assert_eq!(made, hex[2 * skipped..], "write {id}");
        }
    }
}

#[test]
fn a_fill_follows_the_definition_at_any_offset_and_length() {
    let floats = Dtype::BASIC.iter().filter(|dtype| dtype.is_float()).map(|&dtype| Some(dtype));
    for specials in floats.chain([None]) {
        for offset in (0..18).chain([4090, 1 << 40]) {
            for len in (0..18).chain([63, 64, 65, 129, 9000]) {
                let write = Write { id: 77, specials };
                let defined: Vec<_> =
                    (offset..offset + len).map(|at| defined_byte(write, at)).collect();
                assert_eq!(bytes(write, offset, len), defined, "{write:?} {offset} {len}");
            }
        }
    }
}

#[test]
fn payloads_have_no_zero_and_no_word_twice() {
    let all: Vec<u8> = (1..=64).flat_map(|id| bytes(plain(id), 0, 1 << 14)).collect();
    assert!(!all.contains(&0));
    assert_eq!(all.chunks(8).collect::<HashSet<_>>().len(), all.len() / 8);
}

#[test]
fn special_values_are_what_they_claim() {
    let values =
        payload::special_values(Dtype::F32).unwrap().map(|bits| f32::from_bits(bits as u32));
    assert_eq!(values[..2], [f32::INFINITY, f32::NEG_INFINITY]);
    assert!(values[2..5].iter().all(|value| value.is_nan()));
    assert!(values[5..7].iter().all(|value| value.is_subnormal()));
    assert_eq!(values[7].to_bits(), (-0.0_f32).to_bits());
    assert_eq!(payload::special_values(Dtype::I32), None);
}

#[test]
fn stray_bytes_are_traced_to_their_write() {
    for (id, offset) in [(1, 0), (9, 3), (70_000, (1 << 30) + 5)] {
        let stray = bytes(plain(id), offset, 40);
        assert_eq!(payload::identify(&stray, id), Some(Run { write: plain(id), offset, len: 40 }));
        assert_eq!(payload::identify(&stray, id - 1), None);
    }
    assert_eq!(payload::identify(&[0; 40], u32::MAX), None);
}

#[test]
fn one_flipped_bit_is_found_wherever_it_is() {
    let expected = [Run { write: plain(3), offset: 64, len: 4096 + 192 }];
    let right = payload::bytes_of(&expected, 0..expected[0].len);
    for at in 0..right.len() {
        let mut actual = right.clone();
        actual[at] ^= 1 << (at % 8);
        let diff = Diff::between(ReadId(0), &expected, &actual).unwrap();
        assert_eq!((diff.first, diff.wrong_bytes), (at as u64, 1));
    }
}

#[test]
fn a_diff_counts_every_wrong_byte_across_runs() {
    let expected = [
        Run { write: plain(1), offset: 5, len: 5000 },
        Run { write: plain(2), offset: 0, len: 9000 },
    ];
    let mut actual = payload::bytes_of(&expected, 0..14_000);
    assert_eq!(Diff::between(ReadId(0), &expected, &actual), None);

    actual[4101..13_000].fill(0);
    actual[13_999] ^= 1;
    let diff = Diff::between(ReadId(0), &expected, &actual).unwrap();
    assert_eq!((diff.first, diff.last, diff.wrong_bytes), (4101, 13_999, 8900));
    assert_eq!((diff.sample_offset(), &diff.sample[..]), (4096, &actual[4096..4352]));
}
