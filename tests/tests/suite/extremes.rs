//! Extreme sizes, strides and offsets in the safe API, and arbitrary bytes in its files. Each is refused or is harmless.

use oxgemm::*;
use oxgemm_cases::config;
use proptest::prelude::*;

use crate::views::layout_of;

#[cfg(feature = "gpu")]
static GPU: std::sync::LazyLock<Gpu> = std::sync::LazyLock::new(oxgemm_cases::gpu);

fn extreme() -> impl Strategy<Value = usize> + Clone {
    prop_oneof![
        0..4usize,
        (0..64u32, 0..3usize).prop_map(|(power, past)| (1 << power) - 1 + past),
        (0..3usize).prop_map(|i| !i)
    ]
}

/// Mostly what a short buffer can hold, so that many calls get past their views.
fn modest() -> impl Strategy<Value = usize> + Clone {
    prop_oneof![3 => 0..2usize, 2 => 1..4usize, 2 => extreme()]
}

/// A call whose shapes agree, whatever else is wrong with it.
#[derive(Clone, Debug)]
struct ExtremeCall {
    /// The entries, m, n and k.
    lens: [usize; 4],
    /// For A, B, the bias and C: the strides of rows, columns and entries, and the offset.
    places: [[usize; 4]; 4],
    /// Offsets that repeat A and C.
    list: Option<Vec<usize>>,
    form: u8,
}

fn extreme_call() -> impl Strategy<Value = ExtremeCall> {
    let input = [modest(), modest(), modest(), modest()];
    let output = (input.clone(), any::<bool>()).prop_map(|(own, is_dense)| if is_dense { [3, 1, 9, 0] } else { own });
    let list = prop::option::weighted(0.2, prop::collection::vec(modest(), 0..3));
    (input.clone(), [input.clone(), input.clone(), input], output, list, 0..4u8)
        .prop_map(|(lens, [a, b, bias], c, list, form)| ExtremeCall { lens, places: [a, b, bias, c], list, form })
}

fn extreme_8_bit_call() -> impl Strategy<Value = (ExtremeCall, [[usize; 2]; 2])> {
    let side = prop_oneof![1..4usize, extreme()];
    let block = [side.clone(), side];
    (extreme_call().prop_map(|call| ExtremeCall { list: None, form: 0, ..call }), [block.clone(), block])
}

impl ExtremeCall {
    fn layout(&self, role: usize, rows: usize, cols: usize) -> Layout {
        let [down, across, apart, offset] = self.places[role];
        layout_of(&[(rows, down as isize), (cols, across as isize), (self.lens[0], apart as isize)], offset)
    }

    /// Plans the call on 32 ones, and runs it unless it would take long. Returns whether it ran.
    fn run<S, D: StorageMut<f32, S>>(&self, ones: &D, c: &mut D, device: &dyn Device<S>) -> Result<bool, Error> {
        let ([_, m, n, k], layout) = (self.lens, |role, rows, cols| self.layout(role, rows, cols));
        let (a, c) = (layout(0, m, if self.form == 3 { n } else { k }), (c, layout(3, m, n)));
        let (a, c) = match &self.list {
            Some(list) => (MatRef::at_offsets(ones, a, list)?, MatMut::at_offsets(c.0, c.1, list)?),
            None => (MatRef::new(ones, a)?, MatMut::new(c.0, c.1)?),
        };
        if self.form == 3 {
            return Geam::update(a, c).run(device).map(|()| true);
        }
        let mut call = Gemm::new(a, MatRef::new(ones, layout(1, k, n))?, c).beta(1.0);
        if self.form == 2 {
            call = call.bias(MatRef::new(ones, layout(2, 1, n))?).activation(Activation::Relu);
        }
        call.plan(device)?;
        if k > 1 << 12 { Ok(false) } else { call.run(device).map(|()| true) }
    }

    /// The first form, with 8-bit `ones` in `blocks`. Their `scales` are ones too, and lie as the bias would.
    fn run_scaled<S>(
        &self,
        blocks: [[usize; 2]; 2],
        (ones, scales): (&impl Storage<i8, S>, &impl Storage<f32, S>),
        c: &mut impl StorageMut<f32, S>,
        device: &dyn Device<S>,
    ) -> Result<bool, Error> {
        let [_, m, n, k] = self.lens;
        let input = |role: usize, rows: usize, cols: usize| {
            let [down, across] = blocks[role].map(|len| len.max(1));
            let scales = MatRef::new(scales, self.layout(2, rows.div_ceil(down), cols.div_ceil(across)))?;
            Scaled::new(MatRef::new(ones, self.layout(role, rows, cols))?, scales, blocks[role])
        };
        let call = Gemm::scaled(input(0, m, k)?, input(1, k, n)?, MatMut::new(c, self.layout(3, m, n))?);
        call.plan(device)?;
        if k > 1 << 12 { Ok(false) } else { call.run(device).map(|()| true) }
    }

    /// Quantises `ones`, which lie as A would, to `values` that lie as C would. Each becomes 127.
    fn run_quantize<S>(
        &self,
        block: [usize; 2],
        ones: &impl Storage<f32, S>,
        (values, scales): (&mut impl StorageMut<i8, S>, &mut impl StorageMut<f32, S>),
        device: &dyn Device<S>,
    ) -> Result<bool, Error> {
        let [entries, m, n, _] = self.lens;
        let (down, across) = (m.div_ceil(block[0].max(1)), n.div_ceil(block[1].max(1)));
        let dense = Layout::row_major(down, across).batch(entries, down.wrapping_mul(across) as isize);
        let (x, values) = (MatRef::new(ones, self.layout(0, m, n))?, MatMut::new(values, self.layout(3, m, n))?);
        Quantize::new(x, values, MatMut::new(scales, dense)?, block).run(device).map(|()| true)
    }

    fn verify_quantized(&self, outcome: Result<bool, Error>, values: &[i8]) {
        let call = Self { form: 3, ..self.clone() };
        call.verify(outcome, &Vec::from_iter(values.iter().map(|&value| f32::from(value) / 127.0)));
    }

    /// Each element of a buffer of zeros must stay one, or be the result. As many must change as C has.
    fn verify(&self, outcome: Result<bool, Error>, c: &[f32]) {
        let [entries, m, n, k] = self.lens;
        let expected = [k as f32, k as f32, k as f32 + 1.0, 1.0][usize::from(self.form)];
        let lens = [entries, m, n, self.list.as_ref().map_or(1, Vec::len), usize::from(expected != 0.0)];
        let elements = if outcome == Ok(true) { lens.into_iter().fold(1, usize::saturating_mul) } else { 0 };
        assert!(c.iter().filter(|&&value| value != 0.0).eq(&vec![expected; elements]), "{outcome:?}: {c:?}");
    }
}

/// Arbitrary bytes, or `sample` with some of its own replaced by them or by a telling word.
#[cfg(feature = "gpu")]
fn damaged(sample: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let words = ["", "0", "-1", "4294967296", "18446744073709551615", "\"", "\n", "\r", "[", "{", ",", ";", "×", "İ"];
    let patch =
        prop_oneof![prop::collection::vec(any::<u8>(), 0..4), prop::sample::select(words.to_vec()).prop_map(Vec::from)];
    let patched = prop::collection::vec((0..sample.len() - 24, 0..6usize, patch), 1..4).prop_map(move |patches| {
        let mut bytes = Vec::from(sample);
        patches.into_iter().for_each(|(at, len, patch)| drop(bytes.splice(at..at + len, patch)));
        bytes
    });
    prop_oneof![1 => prop::collection::vec(any::<u8>(), 0..200), 5 => patched]
}

#[cfg(feature = "gpu")]
fn read<T>(bytes: &[u8], reader: impl Fn(&std::path::Path) -> Result<T, Error>) -> Option<T> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    reader(file.path())
        .map_err(|why| assert!(why.kind() == ErrorKind::File && why.to_string().contains(", line ")))
        .ok()
}

proptest! {
    #![proptest_config(config(20_000))]

    #[test]
    fn extreme_layouts_are_accepted_only_inside_their_buffer(
        axes in prop::collection::vec((extreme(), extreme().prop_map(|stride| stride as isize)), 2..=5),
        offset in extreme(),
    ) {
        let (mut data, layout) = ([0.0f32; 16], layout_of(&axes, offset));
        let ends = axes.iter().map(|&(len, stride)| (len as f64 - 1.0) * stride as f64);
        let inside = offset as f64 + ends.clone().map(|end| end.min(0.0)).sum::<f64>() >= 0.0
            && offset as f64 + ends.map(|end| end.max(0.0)).sum::<f64>() < 16.0;
        let empty = axes.iter().any(|axis| axis.0 == 0);
        prop_assert!(MatRef::new(&data, layout).is_err() || empty || inside);
        if let Ok(c) = MatMut::new(&mut data, layout) {
            prop_assert!(empty || inside);
            let half = c.rows() / 2;
            prop_assert!(Geam::scale(c.split_at_row(half).unwrap().1).beta(2.0).run(&Cpu::new()).is_ok());
        }
    }

    #[test]
    fn extreme_ranges_are_taken_exactly_when_they_fit(lens in [extreme(), extreme()], ends in [extreme(), extreme(), extreme()]) {
        let whole = MatRef::new(&[0.0f64], Layout::strided(lens[0], lens[1], 0, 0)).unwrap();
        let fits = ends[0] <= ends[1] && ends[1] <= lens[0] && ends[2] < lens[1];
        let part = whole.submatrix(ends[0]..ends[1], ..=ends[2]).ok();
        prop_assert_eq!(part.map(|part| [part.rows(), part.cols()]), fits.then(|| [ends[1] - ends[0], ends[2] + 1]));
    }

    #[test]
    fn extreme_calls_on_the_cpu(call in extreme_call()) {
        let mut c = [0.0; 32];
        call.verify(call.run(&[1.0; 32], &mut c, &Cpu::new()), &c);
    }

    #[cfg(feature = "gpu")]
    #[test]
    #[ignore = "needs a GPU"]
    fn extreme_calls_on_the_gpu(call in extreme_call()) {
        let (mut c, mut there) = ([0.0; 32], GPU.zeros(32).unwrap());
        call.verify(call.run(&[1.0; 32], &mut c, &*GPU), &c);
        call.verify(call.run(&GPU.upload(&[1.0; 32]).unwrap(), &mut there, &*GPU), &there.to_vec().unwrap());
    }

    #[test]
    fn extreme_8_bit_calls_on_the_cpu((call, blocks) in extreme_8_bit_call()) {
        let (mut c, mut values, cpu) = ([0.0; 32], [0; 32], Cpu::new());
        call.verify(call.run_scaled(blocks, (&[1; 32], &[1.0; 32]), &mut c, &cpu), &c);
        call.verify_quantized(call.run_quantize(blocks[0], &[1.0; 32], (&mut values, &mut c), &cpu), &values);
    }

    #[cfg(feature = "gpu")]
    #[test]
    #[ignore = "needs a GPU"]
    fn extreme_8_bit_calls_on_the_gpu((call, blocks) in extreme_8_bit_call()) {
        let (bytes, ones) = (GPU.upload(&[1; 32]).unwrap(), GPU.upload(&[1.0; 32]).unwrap());
        let (mut c, mut there, mut values) = ([0.0; 32], GPU.zeros(32).unwrap(), GPU.zeros(32).unwrap());
        call.verify(call.run_scaled(blocks, (&[1; 32], &[1.0; 32]), &mut c, &*GPU), &c);
        call.verify(call.run_scaled(blocks, (&bytes, &ones), &mut there, &*GPU), &there.to_vec().unwrap());
        let outcome = call.run_quantize(blocks[0], &ones, (&mut values, &mut there), &*GPU);
        call.verify_quantized(outcome, &values.to_vec().unwrap());
    }
}

#[cfg(feature = "gpu")]
proptest! {
    #![proptest_config(config(1500))]

    #[test]
    fn any_tuning_file_is_refused_with_a_line_or_survives_saving(bytes in damaged(include_str!("../../../host/src/tuning/version-1.toml"))) {
        if let Some(tuning) = read(&bytes, |path| Tuning::load(path)) {
            prop_assert_eq!(read(&[], |path| tuning.save(path).and_then(|()| Tuning::load(path))), Some(tuning));
        }
    }

    #[test]
    fn any_list_is_refused_with_a_line_or_holds_shapes(bytes in damaged("op,type,layout,batch,m,n,k\ngemm,bf16,nt,8,10,20,30\ncopy,f32,t,1,40,50,0\n# the last line is a comment\n")) {
        for shape in read(&bytes, |path| Shape::load_list(path)).unwrap_or_default() {
            prop_assert_eq!(shape.to_string().parse(), Ok(shape));
        }
    }
}
