//! Causal grouped-query attention, straight from a packed tensor of queries, keys and values.
//!
//! Nothing is copied or repeated: the layouts' three batch axes find each head, and a zero stride shares a group's keys.

use std::error::Error;

use oxgemm::{Auto, Gemm, Layout, MatMut, MatRef, f16};

const SEQUENCES: usize = 2;
const TOKENS: usize = 96;
const CHANNELS: usize = 64;
/// The heads of keys and values, and the heads of queries that share each.
const GROUPS: usize = 2;
const SHARERS: usize = 4;
const HEADS: usize = GROUPS * SHARERS;

/// A token of the packed tensor holds its queries, then its keys, then its values.
const KEYS: usize = HEADS * CHANNELS;
const VALUES: usize = KEYS + GROUPS * CHANNELS;
const WIDTH: usize = VALUES + GROUPS * CHANNELS;

/// A token × channel matrix for each head of queries, where tokens are `width` long and `own` heads make a group.
fn heads(width: usize, own: usize) -> Layout {
    Layout::strided(TOKENS, CHANNELS, width as isize, 1)
        .batch(SHARERS, if own == 1 { 0 } else { CHANNELS as isize })
        .batch(GROUPS, (own * CHANNELS) as isize)
        .batch(SEQUENCES, (TOKENS * width) as isize)
}

fn softmax(scores: &[f32]) -> impl Iterator<Item = f32> {
    let most = scores.iter().copied().fold(f32::MIN, f32::max);
    let total: f32 = scores.iter().map(|score| (score - most).exp()).sum();
    scores.iter().map(move |score| (score - most).exp() / total)
}

/// The result, as `[sequence][token][head][channel]`.
fn attend(packed: &[f16]) -> Result<Vec<f16>, oxgemm::Error> {
    let queries = MatRef::new(packed, heads(WIDTH, SHARERS))?;
    let keys = MatRef::new(packed, heads(WIDTH, 1).with_offset(KEYS))?;
    let values = MatRef::new(packed, heads(WIDTH, 1).with_offset(VALUES))?;
    let pairs = Layout::row_major(TOKENS, TOKENS).batch(SEQUENCES * HEADS, (TOKENS * TOKENS) as isize);
    let device = Auto::new();

    let mut scores = vec![0.0f32; SEQUENCES * HEADS * TOKENS * TOKENS];
    Gemm::new(queries, keys.t(), MatMut::new(&mut scores, pairs)?).alpha((CHANNELS as f32).powf(-0.5)).run(&device)?;

    let mut weights = vec![f16::ZERO; scores.len()];
    for (row, (weights, scores)) in weights.chunks_mut(TOKENS).zip(scores.chunks(TOKENS)).enumerate() {
        let earlier = softmax(&scores[..=row % TOKENS]);
        weights.iter_mut().zip(earlier).for_each(|(weight, exact)| *weight = f16::from_f32(exact));
    }

    let mut result = vec![f16::ZERO; SEQUENCES * TOKENS * HEADS * CHANNELS];
    let joined = MatMut::new(&mut result, heads(HEADS * CHANNELS, SHARERS))?;
    Gemm::new(MatRef::new(&weights, pairs)?, values, joined).run(&device)?;
    Ok(result)
}

/// One head's result for one token, in plain loops.
fn attend_plainly(sequence: &[f16], token: usize, head: usize) -> impl Iterator<Item = f32> {
    let (query, shared) = (head * CHANNELS, head / SHARERS * CHANNELS);
    let at = |token: usize, index: usize| sequence[token * WIDTH + index].to_f32();
    let dot = |other: usize| (0..CHANNELS).map(|i| at(token, query + i) * at(other, KEYS + shared + i)).sum::<f32>();
    let scores: Vec<f32> = (0..=token).map(|other| dot(other) / (CHANNELS as f32).sqrt()).collect();
    let weights: Vec<f32> = softmax(&scores).collect();
    (0..CHANNELS).map(move |i| (0..=token).map(|other| weights[other] * at(other, VALUES + shared + i)).sum())
}

fn main() -> Result<(), Box<dyn Error>> {
    let packed: Vec<f16> = (0..SEQUENCES * TOKENS * WIDTH).map(|i| f16::from_f64((i as f64).powi(2).sin())).collect();
    let result = attend(&packed)?;

    let expected = packed.chunks(TOKENS * WIDTH).flat_map(|sequence| {
        (0..TOKENS * HEADS).flat_map(move |place| attend_plainly(sequence, place / HEADS, place % HEADS))
    });
    let right =
        result.iter().zip(expected).filter(|(found, expected)| (found.to_f32() - expected).abs() < 2e-3).count();
    println!("{HEADS} heads in {GROUPS} groups: {right} of {} elements are within 0.002 of plain loops'", result.len());
    if right == result.len() { Ok(()) } else { Err("the result is wrong".into()) }
}
