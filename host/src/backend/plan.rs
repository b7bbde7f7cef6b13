//! A plan as users see it.

use std::fmt;

use oxgemm_core::Types;
use oxgemm_core::epilogue::PostOps;
use oxgemm_core::problem::{Operation, Problem};

/// What a call would do, from a builder's `plan`. It prints one step to a line.
///
/// The text is for people, and may change in any release.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub(crate) steps: Vec<String>,
}

impl Plan {
    /// The step that computes `problem` in the manner that `how` describes.
    pub(crate) fn step(problem: &Problem<'_>, how: impl fmt::Display) -> String {
        let (verb, depth) = match problem.depth() {
            Some(k) => ("multiply", format!("×{k}")),
            None if problem.operation == Operation::Quantize => ("quantise", String::new()),
            None if problem.operation == Operation::Decode => ("decode", String::new()),
            None if problem.triangular().is_some_and(|(kind, _)| kind.solves) => ("solve for", String::new()),
            None if problem.triangular().is_some() => ("multiply in place", String::new()),
            None => (if problem.a.is_some() { "add" } else { "scale" }, String::new()),
        };
        let batch = match problem.c.batch.entries() {
            1 => String::new(),
            entries => format!("{entries} of "),
        };
        let ([_, m, n], Types { a, b, .. }, output) = (problem.extent(), problem.types(), problem.c.element);
        let input = match (problem.weights, problem.operation) {
            (Some(weights), Operation::Decode) => format!("{} weights", weights.format()),
            (Some(weights), _) => format!("{a} and {} weights", weights.format()),
            _ if a == b => a.to_string(),
            _ => format!("{a} and {b}"),
        };
        let Problem { addend, bias, post_ops: PostOps { activation, gate, rng }, routing, .. } = problem;
        let fused = [
            problem.groups().map(|groups| format!(", {groups} groups")),
            routing.gather.map(|_| ", gather".into()),
            addend.map(|_| ", addend".into()),
            bias.map(|_| ", bias".into()),
            activation.map(|activation| format!(", {activation:?}")),
            gate.map(|gate| format!(", gated {gate:?}")),
            routing.scatter.map(|_| ", scatter".into()),
            problem.triangle.map(|it| format!(", {:?} triangle", it.triangle)),
            rng.map(|_| ", stochastic rounding".into()),
        ];
        let fused: String = fused.into_iter().flatten().collect();
        format!("{verb} {batch}{m}×{n}{depth}, {input} → {output}{fused}: {how}")
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.steps.is_empty() { f.write_str("nothing to do") } else { f.write_str(&self.steps.join("\n")) }
    }
}
