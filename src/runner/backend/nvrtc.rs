//! Compiles a user's CUDA C++ to PTX with NVRTC, where it is installed.
//!
//! cudarc's binding looks only for the versions up to the one that it was built for, and gpudog is
//! built for an old one so as to run on old drivers.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use libloading::{Library, Symbol};

use super::Source;
use crate::runner::RunError;

const NAMES: [&str; 4] = ["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"];
const MISSING: &str = "a .cu file needs NVRTC, and libnvrtc.so was not found. Install the CUDA \
    toolkit, or run `pip install nvidia-cuda-nvrtc-cu12` and add its nvidia/cuda_nvrtc/lib folder \
    to LD_LIBRARY_PATH. Or compile elsewhere with `nvcc -ptx` and launch the .ptx file.";

type Program = *mut c_void;
type Str = *const c_char;
type Strings = *const Str;
type Create = unsafe extern "C" fn(*mut Program, Str, Str, c_int, Strings, Strings) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> c_int;
type Get<T> = unsafe extern "C" fn(Program, *mut T) -> c_int;

/// `capability` is 90 for compute capability 9.0. Nothing is freed: a worker compiles once.
pub fn compile(source: &Source, capability: u32) -> Result<String, RunError> {
    let toolkit = std::env::var_os("CUDA_HOME").map_or("/usr/local/cuda".into(), PathBuf::from);
    let folders = [PathBuf::new(), toolkit.join("lib64")];
    let mut paths = folders.iter().flat_map(|folder| NAMES.map(|name| folder.join(name)));
    // SAFETY: NVRTC's initialisers have no requirements.
    let library = paths.find_map(|path| unsafe { Library::new(path) }.ok());
    let library = Box::leak(Box::new(library.ok_or(RunError::unusable(MISSING))?));

    let c_string = |text: String| CString::new(text).expect("paths and source files hold no NUL");
    let source_folder = Path::new(".").join(source.path.parent().unwrap_or(Path::new("")));
    let options = [
        format!("--gpu-architecture=compute_{capability}"),
        format!("--include-path={}", source_folder.display()),
        format!("--include-path={}", toolkit.join("include").display()),
    ]
    .map(c_string);
    let options = options.each_ref().map(|option| option.as_ptr());
    let text = c_string(source.text.to_owned());
    let name = c_string(source.path.display().to_string());

    let mut program = null_mut();
    // SAFETY: the types are those of nvrtc.h, and every string outlives the call that gets it.
    let status = unsafe {
        let create = symbol::<Create>(library, "nvrtcCreateProgram")?;
        match create(&raw mut program, text.as_ptr(), name.as_ptr(), 0, null(), null()) {
            0 => symbol::<Compile>(library, "nvrtcCompileProgram")?(program, 3, options.as_ptr()),
            code => return Err(RunError::unusable(format!("nvrtcCreateProgram returned {code}"))),
        }
    };
    if status == 0 {
        return get_text(library, program, "nvrtcGetPTX");
    }
    let log = get_text(library, program, "nvrtcGetProgramLog")?;
    Err(RunError::with_log(format!("{} does not compile:", source.path.display()), &log))
}

/// # Safety
/// `T` must be the function's type.
unsafe fn symbol<'a, T>(library: &'a Library, name: &str) -> Result<Symbol<'a, T>, RunError> {
    // SAFETY: the caller's promise.
    unsafe { library.get(name.as_bytes()) }
        .map_err(|_| RunError::unusable(format!("the installed NVRTC has no {name}; reinstall it")))
}

/// Calls one of NVRTC's text getters, after its `Size` counterpart.
fn get_text(library: &Library, program: Program, getter: &str) -> Result<String, RunError> {
    let mut size = 0;
    // SAFETY: the program is live, and the buffer has the size that NVRTC asked for.
    let bytes = unsafe {
        symbol::<Get<usize>>(library, &format!("{getter}Size"))?(program, &raw mut size);
        let mut bytes = vec![0u8; size];
        symbol::<Get<u8>>(library, getter)?(program, bytes.as_mut_ptr());
        bytes
    };
    Ok(CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned())
}
