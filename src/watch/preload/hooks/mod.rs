//! The functions that the program calls in place of the drivers' own.
//!
//! A program reaches a driver in three ways: by linking, through `dlsym`, and through
//! `cuGetProcAddress`. All three lead to the functions in `exports`.

mod cuda_contexts;
mod cuda_functions;
mod cuda_launches;
mod dlsym;
mod exports;
mod opencl_calls;
mod proc_address;
