//! What an OpenCL kernel's parameters take.

use opencl3::error_codes::ClError;
use opencl3::kernel::{self, Kernel};

use super::{Parameter, Signature, Takes};
use crate::model::{NumberClass, NumberType};

pub const PROBE: &str = "gpudog_probe_";

pub fn signature(name: &str, kernel: &Kernel) -> Result<Signature, ClError> {
    let parameters = (0..kernel.num_args()?).map(|index| parameter(kernel, index));
    Ok(Signature { name: name.to_owned(), parameters: parameters.collect::<Result<_, _>>()? })
}

fn parameter(kernel: &Kernel, index: u32) -> Result<Parameter, ClError> {
    let declared = kernel.get_arg_type_name(index)?;
    let number = number_type(declared.trim_end_matches(['*', ' ']));
    let takes = match (kernel.get_arg_address_qualifier(index)?, number) {
        (kernel::CL_KERNEL_ARG_ADDRESS_LOCAL, _) => Takes::LocalPointer,
        (kernel::CL_KERNEL_ARG_ADDRESS_PRIVATE, None) => Takes::AnyScalar,
        (kernel::CL_KERNEL_ARG_ADDRESS_PRIVATE, Some(NumberType { class, bytes })) => {
            if class == NumberClass::Float { Takes::Float(bytes) } else { Takes::Integer(bytes) }
        }
        _ => Takes::Pointer(number),
    };
    let space = if takes == Takes::LocalPointer { "local " } else { "" };
    Ok(Parameter { declared: format!("{space}{declared}"), takes })
}

fn number_type(name: &str) -> Option<NumberType> {
    let (integers, bare) = match name.strip_prefix("unsigned ").or(name.strip_prefix('u')) {
        Some(bare) => (NumberClass::Unsigned, bare),
        None => (NumberClass::Signed, name),
    };
    Some(match bare {
        "char" => NumberType::new(integers, 1),
        "short" => NumberType::new(integers, 2),
        "int" => NumberType::new(integers, 4),
        "long" => NumberType::new(integers, 8),
        "float" => NumberType::new(NumberClass::Float, 4),
        "double" => NumberType::new(NumberClass::Float, 8),
        _ => return None,
    })
}

/// A kernel to append to the user's file, which is never run. The runtime gives a `typedef` only by
/// name, and PoCL does not check its size, so the compiler is made to state size and class as a
/// work-group size, which can be read back.
pub fn probe(number: usize, declared: &str) -> String {
    let class = format!("__builtin_classify_type(*({declared} *)0)");
    let shape = format!("sizeof({declared}), 1 + ({class} == 1) + 2 * ({class} == 8), 1");
    // NVIDIA's compiler writes invalid PTX for such a kernel if it is empty.
    let kernel = format!("kernel void {PROBE}{number}(global int *unused) {{ *unused = 0; }}");
    format!("\n__attribute__((reqd_work_group_size({shape}))) {kernel}\n")
}

pub fn probed(shape: &[usize]) -> Takes {
    match *shape {
        [bytes, 1, _] => Takes::Bits(bytes),
        [bytes, 2, _] => Takes::Integer(bytes),
        [bytes, 3, _] => Takes::Float(bytes),
        _ => Takes::AnyScalar,
    }
}
