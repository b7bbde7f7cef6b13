//! llama.cpp's ggml, loaded at run time.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use libloading::Library;
use oxgemm_core::weights::Format;

/// Any of its opaque types.
type Handle = *mut c_void;

#[repr(C)]
struct InitParams {
    bytes: usize,
    memory: Handle,
    leaves_data_out: bool,
}

/// Calls a function of `ggml.h`, `ggml-alloc.h`, `ggml-backend.h` or `ggml-cpu.h`, whose types must be those given.
macro_rules! call {
    ($ggml:expr, $name:ident($($argument:expr => $type:ty),*) $(-> $result:ty)?) => {
        $ggml.library.get::<unsafe extern "C" fn($($type),*) $(-> $result)?>(stringify!($name))?($($argument),*)
    };
}

pub struct Ggml {
    library: Library,
    backend: Handle,
    device: Handle,
    /// The kinds of buffer for weights: those that prepack them for this processor, and then the plain one.
    buffer_types: Vec<Handle>,
}

/// A graph of one product, with its operands.
pub struct Layer<'g> {
    ggml: &'g Ggml,
    /// Those of the weights, and of the rest.
    contexts: [Handle; 2],
    buffers: [Handle; 2],
    graph: Handle,
    result: Handle,
    compute: unsafe extern "C" fn(Handle, Handle) -> c_int,
}

/// Its number for a `format`, if that is one of GGUF's.
fn type_number(format: Format) -> Option<c_int> {
    [2, 3, 6, 7, 8, 12, 13, 14].get(format as usize).copied()
}

impl Ggml {
    /// The library `libggml-cpu` at `path`, with so many `threads`.
    pub fn load(path: &Path, threads: usize) -> Result<Self> {
        // SAFETY: loading it runs nothing, and each call has its header's types.
        unsafe {
            let library = Library::new(path).with_context(|| format!("cannot load {}", path.display()))?;
            let mut ggml = Self { library, backend: null_mut(), device: null_mut(), buffer_types: Vec::new() };
            ggml.backend = call!(ggml, ggml_backend_cpu_init() -> Handle);
            call!(ggml, ggml_backend_cpu_set_n_threads(ggml.backend => Handle, threads as c_int => c_int));
            ggml.device = call!(ggml, ggml_backend_get_device(ggml.backend => Handle) -> Handle);
            let (registry, name) = (call!(ggml, ggml_backend_cpu_reg() -> Handle), c"ggml_backend_dev_get_extra_bufts");
            let list = call!(ggml, ggml_backend_reg_get_proc_address(registry => Handle, name.as_ptr() => *const c_char)
                -> Option<unsafe extern "C" fn(Handle) -> *const Handle>);
            let first = list.context("this ggml is too old")?(ggml.device);
            ggml.buffer_types = (0..).map(|i| *first.add(i)).take_while(|it| !it.is_null()).collect();
            ggml.buffer_types.push(call!(ggml, ggml_backend_cpu_buffer_type() -> Handle));
            Ok(ggml)
        }
    }

    /// Its version, and its kinds of buffer.
    pub fn describe(&self) -> Result<String> {
        // SAFETY: both return static strings.
        unsafe {
            let text = |at| CStr::from_ptr(at).to_string_lossy();
            let name = |&it| Ok(text(call!(self, ggml_backend_buft_name(it => Handle) -> *const c_char)));
            let names = self.buffer_types.iter().map(name).collect::<Result<Vec<_>>>()?;
            Ok(format!("ggml {} ({})", text(call!(self, ggml_version() -> *const c_char)), names.join(", ")))
        }
    }

    /// The product of an m×k `x` and n×k `weights` of that `format`, in each kind of buffer that takes them.
    pub fn layers(&self, format: Format, weights: &[u8], x: &[f32], lens: [usize; 3]) -> Result<Vec<Layer<'_>>> {
        let Some(number) = type_number(format) else { return Ok(Vec::new()) };
        // SAFETY: the sizes of the data are checked.
        let layer = |&buffer_type| unsafe { self.layer(buffer_type, number, weights, x, lens) }.transpose();
        self.buffer_types.iter().filter_map(layer).collect()
    }

    /// # Safety
    /// The `buffer_type` and the `weight_type` must be its own.
    unsafe fn layer(
        &self,
        buffer_type: Handle,
        weight_type: c_int,
        weights: &[u8],
        x: &[f32],
        lens: [usize; 3],
    ) -> Result<Option<Layer<'_>>> {
        let [m, n, k] = lens.map(|len| len as i64);
        // SAFETY: the caller's.
        unsafe {
            let params = || InitParams { bytes: 1 << 20, memory: null_mut(), leaves_data_out: true };
            let contexts = [
                call!(self, ggml_init(params() => InitParams) -> Handle),
                call!(self, ggml_init(params() => InitParams) -> Handle),
            ];
            let tensor = |context: Handle, number: c_int, rows: i64| {
                anyhow::Ok(
                    call!(self, ggml_new_tensor_2d(context => Handle, number => c_int, k => i64, rows => i64) -> Handle),
                )
            };
            let inputs = [tensor(contexts[0], weight_type, n)?, tensor(contexts[1], 0, m)?];
            let result =
                call!(self, ggml_mul_mat(contexts[1] => Handle, inputs[0] => Handle, inputs[1] => Handle) -> Handle);
            let graph = call!(self, ggml_new_graph(contexts[1] => Handle) -> Handle);
            call!(self, ggml_build_forward_expand(graph => Handle, result => Handle));
            let buffers = [
                call!(self, ggml_backend_alloc_ctx_tensors_from_buft(contexts[0] => Handle, buffer_type => Handle) -> Handle),
                call!(self, ggml_backend_alloc_ctx_tensors(contexts[1] => Handle, self.backend => Handle) -> Handle),
            ];
            let layer = Layer {
                ggml: self,
                contexts,
                buffers,
                graph,
                result,
                compute: *self.library.get("ggml_backend_graph_compute")?,
            };
            if !call!(self, ggml_backend_dev_supports_op(self.device => Handle, result => Handle) -> bool) {
                return Ok(None);
            }
            for (tensor, (data, bytes)) in
                inputs.into_iter().zip([(weights.as_ptr(), weights.len()), (x.as_ptr().cast(), size_of_val(x))])
            {
                ensure!(call!(self, ggml_nbytes(tensor => Handle) -> usize) == bytes, "ggml's tensor has another size");
                call!(self, ggml_backend_tensor_set(tensor => Handle, data => *const u8, 0 => usize, bytes => usize));
            }
            Ok(Some(layer))
        }
    }
}

impl Layer<'_> {
    pub fn run(&self) -> Result<()> {
        // SAFETY: the graph's tensors have their memory.
        ensure!(unsafe { (self.compute)(self.ggml.backend, self.graph) } == 0, "ggml failed");
        Ok(())
    }

    /// The C of its last run.
    pub fn result(&self) -> Result<Vec<f32>> {
        // SAFETY: the result holds `f32`.
        unsafe {
            let mut c = vec![0.0; call!(self.ggml, ggml_nbytes(self.result => Handle) -> usize) / size_of::<f32>()];
            call!(self.ggml, ggml_backend_tensor_get(self.result => Handle, c.as_mut_ptr() => *mut f32, 0 => usize, 4 * c.len() => usize));
            Ok(c)
        }
    }
}

impl Drop for Layer<'_> {
    fn drop(&mut self) {
        // SAFETY: they are its own.
        let _ = self.buffers.into_iter().zip(self.contexts).try_for_each(|(buffer, context)| unsafe {
            call!(self.ggml, ggml_backend_buffer_free(buffer => Handle));
            call!(self.ggml, ggml_free(context => Handle));
            anyhow::Ok(())
        });
    }
}
