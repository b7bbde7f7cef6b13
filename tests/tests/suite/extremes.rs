//! Extreme sizes, strides and offsets in the safe API, and arbitrary bytes in its files. Each is refused or is harmless.

use oxgemm::*;
use oxgemm_tests::config;
use proptest::prelude::*;

use crate::views::layout_of;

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

impl ExtremeCall {
    /// Plans the call on 32 ones, and runs it unless it would take long. Returns whether it ran.
    fn run<S, D: StorageMut<f32, S>>(&self, ones: &D, c: &mut D, device: &dyn Device<S>) -> Result<bool, Error> {
        let [entries, m, n, k] = self.lens;
        let layout = |role: usize, rows, cols| {
            let [down, across, apart, offset] = self.places[role];
            layout_of(&[(rows, down as isize), (cols, across as isize), (entries, apart as isize)], offset)
        };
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
        static GPU: std::sync::LazyLock<Gpu> = std::sync::LazyLock::new(oxgemm_tests::gpu);
        let (mut c, mut there) = ([0.0; 32], GPU.zeros(32).unwrap());
        call.verify(call.run(&[1.0; 32], &mut c, &*GPU), &c);
        call.verify(call.run(&GPU.upload(&[1.0; 32]).unwrap(), &mut there, &*GPU), &there.to_vec().unwrap());
    }
}

#[cfg(feature = "gpu")]
proptest! {
    #![proptest_config(config(3000))]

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
