//! Draws a class of shapes afresh, from a seed. Sizes are uniform in their logarithm.

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::shapes::BenchShape;

/// A shape whose A, B and C take more is drawn again.
const MOST_BYTES: usize = 2 << 30;
const HALVES: [&str; 2] = ["f16", "bf16"];
const TYPES: [&str; 7] = ["f16", "bf16", "tf32", "f32", "f64", "c32", "c64"];

/// Public models: their width, that of their queries, that of their keys, and that of their feed-forward layers.
const MODELS: [(&str, [u64; 4]); 14] = [
    ("Llama 2 7B", [4096, 4096, 4096, 11008]),
    ("Llama 2 13B", [5120, 5120, 5120, 13824]),
    ("Llama 3 70B", [8192, 8192, 1024, 28672]),
    ("Llama 3.2 1B", [2048, 2048, 512, 8192]),
    ("Llama 3.2 3B", [3072, 3072, 1024, 8192]),
    ("Qwen2.5 0.5B", [896, 896, 128, 4864]),
    ("Qwen2.5 1.5B", [1536, 1536, 256, 8960]),
    ("Qwen2.5 7B", [3584, 3584, 512, 18944]),
    ("Qwen3 4B", [2560, 4096, 1024, 9728]),
    ("Qwen3 32B", [5120, 8192, 1024, 25600]),
    ("Gemma 2 2B", [2304, 2048, 1024, 9216]),
    ("Gemma 2 9B", [3584, 4096, 2048, 14336]),
    ("Mistral NeMo", [5120, 4096, 1024, 14336]),
    ("Phi-3 mini", [3072, 3072, 3072, 8192]),
];

/// Public mixtures of experts: their experts, those that a token goes to, their width, and that of an expert.
const MIXTURES: [(&str, [u64; 4]); 8] = [
    ("Mixtral 8x7B", [8, 2, 4096, 14336]),
    ("Qwen1.5 MoE", [60, 4, 2048, 1408]),
    ("Qwen3 30B", [128, 8, 2048, 768]),
    ("DeepSeek V2 Lite", [64, 6, 2048, 1408]),
    ("OLMoE", [64, 8, 2048, 1024]),
    ("gpt-oss 20B", [32, 4, 2880, 2880]),
    ("Phi-3.5 MoE", [16, 2, 4096, 6400]),
    ("Granite 3 3B", [40, 8, 1536, 512]),
];

/// Gives one shape, or nothing if that came out too large or small.
type Attempt = fn(&mut Draw) -> Option<String>;

/// The classes that can be drawn.
const CLASSES: [(&str, Attempt); 32] = [
    ("llm", Draw::llm),
    ("layers", |draw| draw.layers(8192)),
    ("wild", Draw::wild),
    ("update", Draw::update),
    ("narrow", Draw::narrow),
    ("deep", Draw::deep),
    ("speech", Draw::speech),
    ("random", Draw::random),
    ("round", Draw::round),
    ("any", Draw::any),
    ("square", Draw::square),
    ("fp8", |draw| draw.quantized_llm("e4m3", 512..=8192)),
    ("fp8-decode", |draw| draw.quantized_llm("e4m3", 1..=128)),
    ("int8", |draw| draw.quantized_llm("i8", 32..=8192)),
    ("scaled", Draw::scaled),
    ("decode", |draw| draw.layers(320)),
    ("w4-decode", |draw| draw.linear_llm(&["awq", "awq", "q4_k", "q4_k", "q4_0", "mxfp4"], 1..=64)),
    ("w8-decode", |draw| draw.linear_llm(&["q6_k", "q8_0"], 1..=32)),
    ("w-prefill", |draw| draw.linear_llm(&["awq", "q4_k"], 128..=4096)),
    ("linear", Draw::linear),
    ("grouped", |draw| draw.experts(&["bf16", "bf16", "bf16", "e4m3"], 8192)),
    ("grouped-w4", |draw| draw.experts(&["mxfp4", "q4_k"], 64)),
    ("gated", Draw::gated),
    ("cpu-wild", Draw::cpu_wild),
    ("cpu-bf16", |draw| draw.cpu_layer(&["bf16"], "", 8)),
    ("cpu-int8", |draw| draw.cpu_layer(&["i8"], "scaled-row", 8)),
    ("cpu-weights", |draw| draw.cpu_layer(&["f32*q4_k", "f32*q4_k", "f32*q4_0", "f32*q6_k", "f32*q8_0"], "linear", 1)),
    ("emulated-f32", |draw| draw.emulated(&["f32", "f32", "c32"], 2048..=8192)),
    ("emulated-f64", |draw| draw.emulated(&["f64", "f64", "c64"], 4096..=10_000)),
    ("syrk", |draw| draw.level_3(&["syrk"], 1e9..=6e11)),
    ("trsm", |draw| draw.level_3(&["trsm"], 1e9..=6e11)),
    ("cpu-level3", |draw| draw.level_3(&["syrk", "trsm"], 1e7..=8e9)),
];

/// The first `count` shapes that `seed` gives of that `class`.
pub fn shapes(class: &str, count: usize, seed: u64) -> Result<Vec<BenchShape>> {
    let names = CLASSES.map(|(name, _)| name);
    let place = names.iter().position(|name| *name == class);
    let place = place.with_context(|| format!("class `{class}` cannot be drawn; choose from {}", names.join(", ")))?;
    let mut draw = Draw(Xoshiro256PlusPlus::seed_from_u64(seed.wrapping_mul(256).wrapping_add(place as u64)));
    let texts = std::iter::repeat_with(|| CLASSES[place].1(&mut draw)).flatten();
    let fits = |shape: &BenchShape| shape.lens().iter().sum::<usize>() * shape.input().size() as usize <= MOST_BYTES;
    texts.map(|text| BenchShape::parse(class, &text)).filter(|it| it.as_ref().map_or(true, fits)).take(count).collect()
}

struct Draw(Xoshiro256PlusPlus);

impl Draw {
    fn one_of<X: Copy>(&mut self, choices: &[X]) -> X {
        choices[self.0.random_range(0..choices.len() as u32) as usize]
    }

    fn size(&mut self, range: RangeInclusive<u64>, multiple: u64) -> u64 {
        let size = self.0.random_range((*range.start() as f64).ln()..=(*range.end() as f64).ln()).exp();
        ((size / multiple as f64).round() as u64).max(1) * multiple
    }

    /// Sizes in these `ranges`, all rounded to one of the `multiples`.
    fn sizes(&mut self, ranges: [RangeInclusive<u64>; 3], multiples: &[u64]) -> [u64; 3] {
        let multiple = self.one_of(multiples);
        ranges.map(|range| self.size(range, multiple))
    }

    fn in_any_layout(&mut self, types: &[&str], entries: u64, [m, n, k]: [u64; 3]) -> String {
        format!("{} {} {entries} of {m}x{n}x{k}", self.one_of(types), self.one_of(&["nn", "nt", "tn", "tt"]))
    }

    fn times_weights(&mut self, [n, k]: [u64; 2], most_tokens: u64) -> String {
        let multiple = self.one_of(&[1, 8, 64]);
        format!("bf16 nt {}x{n}x{k}", self.size(1..=most_tokens, multiple))
    }

    /// The n and k of one of the four products in a block of a public model.
    fn weights(&mut self) -> [u64; 2] {
        let (_, [width, queries, keys, inner]) = self.one_of(&MODELS);
        self.one_of(&[[queries + 2 * keys, width], [width, queries], [2 * inner, width], [width, inner]])
    }

    fn llm(&mut self) -> Option<String> {
        let weights = self.weights();
        Some(self.times_weights(weights, 8192))
    }

    /// The same in 8 bits, where the peer takes it: blocks want rows in fours, and k in multiples of 512.
    fn quantized_llm(&mut self, type_name: &str, tokens: RangeInclusive<u64>) -> Option<String> {
        let ([n, k], by) =
            (self.weights(), if type_name == "i8" { "row" } else { self.one_of(&["tensor", "row", "block"]) });
        let m = self.size(tokens, if by == "block" || type_name == "i8" { 4 } else { 1 });
        (by != "block" || k % 512 == 0).then(|| format!("{type_name} nt {m}x{n}x{k} scaled-{by}"))
    }

    /// The same with weights in one of some `formats`.
    fn linear_llm(&mut self, formats: &[&str], tokens: RangeInclusive<u64>) -> Option<String> {
        let ([n, k], format) = (self.weights(), self.one_of(formats));
        (k % 256 == 0 || !format.ends_with("_k"))
            .then(|| format!("{format} nt {}x{n}x{k} linear", self.size(tokens, 1)))
    }

    /// One of the two products of a public model's experts, in one of some `types`.
    fn experts(&mut self, types: &[&str], most_tokens: u64) -> Option<String> {
        let ((_, [experts, top_k, width, inner]), name) = (self.one_of(&MIXTURES), self.one_of(types));
        let ([n, k], m) = (self.one_of(&[[2 * inner, width], [width, inner]]), top_k * self.size(1..=most_tokens, 1));
        let operation = match name {
            "bf16" => "",
            "e4m3" => "scaled-row",
            _ => "linear",
        };
        (k % 256 == 0 || name != "q4_k").then(|| format!("{name} nt {experts} of {m}x{n}x{k} {operation}"))
    }

    fn gated(&mut self) -> Option<String> {
        let (_, [width, .., inner]) = self.one_of(&MODELS);
        Some(self.times_weights([inner, width], 8192))
    }

    /// For fitting: quantised layers of no real model.
    fn linear(&mut self) -> Option<String> {
        let format = self.one_of(&["awq", "awq", "awq", "q4_k", "q4_k", "q4_k", "q4_0", "mxfp4", "q6_k", "q8_0"]);
        let [n, k, _] = self.sizes([768..=60_000, 768..=30_000, 1..=1], &[256, 512, 1024]);
        let most_tokens = self.one_of(&[64, 256, 8192]);
        let multiple = self.one_of(&[1, 1, 8]);
        let m = self.size(most_tokens / 64..=most_tokens, multiple);
        let x = self.one_of(&["", "", "", "", "", "f32*"]);
        let most_work = if x.is_empty() { 200 << 30 } else { 4 << 30 };
        (m * n * k <= most_work && n * k <= 250_000_000).then(|| format!("{x}{format} nt {m}x{n}x{k} linear"))
    }

    /// For fitting: 8-bit layers of no real model, and now and then any shape and layout.
    fn scaled(&mut self) -> Option<String> {
        let (types, by) = (["e4m3", "e4m3", "i8"], self.one_of(&["tensor", "row", "block"]));
        if self.one_of(&[false, false, false, false, true]) {
            let (entries, sizes) = (self.one_of(&[1, 1, 60]), self.sizes([4..=4000, 4..=4000, 4..=4000], &[1, 16, 64]));
            let is_modest = entries * sizes.iter().product::<u64>() <= 100_000_000_000;
            return is_modest.then(|| format!("{} scaled-{by}", self.in_any_layout(&types, entries, sizes)));
        }
        let ([n, k, _], multiple) =
            (self.sizes([768..=40_000, 768..=20_000, 1..=1], &[128, 512, 1024]), self.one_of(&[1, 8, 128]));
        let (name, m) = (self.one_of(&types), self.size(1..=8192, multiple));
        (m * n * k <= 600_000_000_000 && n * k <= 300_000_000).then(|| format!("{name} nt {m}x{n}x{k} scaled-{by}"))
    }

    /// The like of no model, for fitting.
    fn layers(&mut self, most_tokens: u64) -> Option<String> {
        let [n, k, _] = self.sizes([768..=60_000, 768..=30_000, 1..=1], &[128, 512, 1024]);
        (n * k <= 400_000_000).then(|| self.times_weights([n, k], most_tokens))
    }

    fn wild(&mut self) -> Option<String> {
        let (entries, range, multiples) = match self.one_of(&[false, false, true]) {
            true => (self.size(8..=20_000, 1), 4..=512, [1, 8, 8]),
            false => (1, 8..=12_000, [1, 8, 64]),
        };
        let sizes = self.sizes([range.clone(), range.clone(), range], &multiples);
        let work = entries * sizes.iter().product::<u64>();
        (1_000_000..=100_000_000_000).contains(&work).then(|| self.in_any_layout(&TYPES, entries, sizes))
    }

    /// Any type and layout, with up to so much work that a core takes some tens of milliseconds.
    fn cpu_wild(&mut self) -> Option<String> {
        let (entries, range) = match self.one_of(&[false, false, true]) {
            true => (self.size(8..=20_000, 1), 1..=128),
            false => (1, 1..=4000),
        };
        let sizes @ [m, n, k] = self.sizes([range.clone(), range.clone(), range], &[1, 1, 8]);
        let is_modest =
            (1000..=1_000_000_000).contains(&(entries * m * n * k)) && entries * (m * k + k * n + m * n) <= 1 << 24;
        is_modest.then(|| self.in_any_layout(&["f16", "bf16", "f32", "f32", "f64", "c32", "c64"], entries, sizes))
    }

    /// A public model's layer with one of these `types` and that `operation`, for up to 512 tokens.
    fn cpu_layer(&mut self, types: &[&str], operation: &str, least_tokens: u64) -> Option<String> {
        let (_, [width, queries, keys, inner]) = self.one_of(&MODELS);
        let [n, k] = self.one_of(&[[queries + 2 * keys, width], [width, queries], [inner, width], [width, inner]]);
        let (name, m) = (self.one_of(types), self.size(least_tokens..=512, 1));
        (k % 256 == 0 && n * k <= 1 << 26 && m * n * k <= 1 << 33).then(|| format!("{name} nt {m}x{n}x{k} {operation}"))
    }

    fn emulated(&mut self, types: &[&'static str], lens: RangeInclusive<u64>) -> Option<String> {
        let sizes = self.sizes([lens.clone(), lens.clone(), lens], &[1, 8, 64]);
        Some(self.in_any_layout(types, 1, sizes))
    }

    /// One of these `routines`, whose plain product would have so much `work`.
    fn level_3(&mut self, routines: &[&str], work: RangeInclusive<f64>) -> Option<String> {
        let [side, other, _] = self.sizes([64..=8192, 64..=100_000, 1..=1], &[1, 8, 64]);
        let (name, layout) = (self.one_of(&["f64", "f64", "f32", "c64"]), self.one_of(&["nt", "tn"]));
        let text = match self.one_of(routines) {
            "syrk" => format!("{name} {layout} {side}x{side}x{other} syrk"),
            _ => format!("{name} {}n {side}x{other}x{side} trsm", &layout[..1]),
        };
        (work.contains(&((side * side * other) as f64)) && side * other <= 1 << 26).then_some(text)
    }

    fn update(&mut self) -> Option<String> {
        let sizes = self.sizes([256..=8192, 256..=8192, 32..=4096], &[1, 8, 64]);
        Some(self.in_any_layout(&TYPES, 1, sizes) + " update")
    }

    fn narrow(&mut self) -> Option<String> {
        let [m, n, k] = [(8192..=131_072, 1024), (32..=384, 32), (256..=4096, 256)].map(|(it, by)| self.size(it, by));
        (m * k <= 1 << 27).then(|| self.in_any_layout(&HALVES, 1, [m, n, k]))
    }

    fn deep(&mut self) -> Option<String> {
        let [m, n, k] = [(8..=256, 8), (8..=256, 8), (50_000..=4_000_000, 32)].map(|(it, by)| self.size(it, by));
        ((m + n) * k <= 1 << 26).then(|| self.in_any_layout(&["f16", "bf16", "f32", "f32", "f64"], 1, [m, n, k]))
    }

    /// A recurrent layer's weights times a few dozen frames.
    fn speech(&mut self) -> Option<String> {
        let [m, n, k] = [(100..=1000, 4), (20..=100, 1), (1000..=8000, 8)].map(|(it, by)| self.size(it, by));
        Some(format!("f32 nn {m}x{}x{k}", n | 1))
    }

    fn random(&mut self) -> Option<String> {
        let sizes = self.sizes([1..=16_384, 1..=16_384, 1..=16_384], &[1]);
        Some(self.in_any_layout(&HALVES, 1, sizes))
    }

    /// What the other classes leave out, for fitting: every type with sides down to one, and batches of tiny matrices.
    fn any(&mut self) -> Option<String> {
        let (entries, most) = match self.one_of(&[false, false, true]) {
            true => (self.size(100..=500_000, 1), 48),
            false => (1, 100_000),
        };
        let sizes @ [m, n, k] = self.sizes([1..=most, 1..=most, 1..=most], &[1, 1, 4]);
        let is_modest = entries * (m * n + n * k + k * m) <= 100_000_000 && entries * m * n * k <= 20_000_000_000;
        is_modest.then(|| self.in_any_layout(&TYPES, entries, sizes))
    }

    /// Sides within a factor of two of a common one. Few other draws are large each way, where plans differ by little.
    fn square(&mut self) -> Option<String> {
        let (entries, sides) = match self.one_of(&[false, false, false, false, true]) {
            true => (self.size(16..=20_000, 1), 32..=512),
            false => (1, self.one_of(&[&(128..=8192), &(2048..=8192)]).clone()),
        };
        let (side, types) = (self.size(sides, 32), self.one_of(&[&HALVES[..], &TYPES]));
        let range = side / 2..=2 * side;
        let multiples = [1, 8, side.next_power_of_two() / 8, side.next_power_of_two() / 2];
        let sizes = self.sizes([range.clone(), range.clone(), range], &multiples);
        let most_work = if types == HALVES { 600_000_000_000 } else { 100_000_000_000 };
        (entries * sizes.iter().product::<u64>() <= most_work).then(|| self.in_any_layout(types, entries, sizes))
    }

    /// Sides of 2, 3, 5 or 7 times a power of two. Networks have such sides, and random ones rarely fill whole tiles.
    fn round(&mut self) -> Option<String> {
        let (entries, most) = match self.one_of(&[false, false, false, true]) {
            true => (self.size(8..=20_000, 1), 8),
            false => (1, 12),
        };
        let sizes = [(); 3].map(|()| self.one_of(&[2, 2, 3, 5, 7]) << self.0.random_range(2..=most));
        let types = [&HALVES[..], &TYPES].concat();
        let work = entries * sizes.iter().product::<u64>();
        (work <= 100_000_000_000).then(|| self.in_any_layout(&types, entries, sizes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(class: &str, seed: u64) -> Vec<String> {
        shapes(class, 300, seed).unwrap().iter().map(BenchShape::to_string).collect()
    }

    #[test]
    fn a_seed_gives_one_draw_and_another_seed_another() {
        for (class, _) in CLASSES {
            assert_eq!(texts(class, 1), texts(class, 1));
            assert_ne!(texts(class, 1), texts(class, 2));
        }
        assert!(shapes("half", 1, 1).unwrap_err().to_string().contains("llm, layers"));
    }

    #[test]
    fn wild_shapes_have_every_type_and_keep_their_bounds() {
        let wild = shapes("wild", 300, 1).unwrap();
        assert!(TYPES.iter().all(|name| wild.iter().any(|shape| shape.type_name() == *name)));
        let works = wild.iter().map(|it| it.batch() * it.m() * it.n() * it.k());
        assert!(works.into_iter().all(|work| (1_000_000..=100_000_000_000).contains(&work)));
        assert!((70..130).contains(&wild.iter().filter(|shape| shape.batch() > 1).count()));
        assert!(shapes("update", 9, 1).unwrap().iter().all(BenchShape::is_update));
    }
}
