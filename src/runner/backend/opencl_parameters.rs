//! Reads the signature of an OpenCL kernel.

use opencl3::error_codes::ClError;
use opencl3::kernel::{self, Kernel};

use super::{Kind, Parameter, Signature};
use crate::model::{NumberClass, NumberType};

pub const PROBE: &str = "gpudog_probe_";

pub fn signature(name: &str, kernel: &Kernel) -> Result<Signature, ClError> {
    let parameters = (0..kernel.num_args()?).map(|index| parameter(kernel, index));
    Ok(Signature { name: name.to_owned(), parameters: parameters.collect::<Result<_, _>>()? })
}

fn parameter(kernel: &Kernel, index: u32) -> Result<Parameter, ClError> {
    let declared = kernel.get_arg_type_name(index)?;
    let number = number_type(declared.trim_end_matches(['*', ' ']));
    let kind = match (kernel.get_arg_address_qualifier(index)?, number) {
        (kernel::CL_KERNEL_ARG_ADDRESS_LOCAL, _) => Kind::LocalPointer,
        (kernel::CL_KERNEL_ARG_ADDRESS_PRIVATE, None) => Kind::AnyScalar,
        (kernel::CL_KERNEL_ARG_ADDRESS_PRIVATE, Some(NumberType { class, bytes })) => {
            if class == NumberClass::Float { Kind::Float(bytes) } else { Kind::Integer(bytes) }
        }
        _ => Kind::Pointer(number),
    };
    let space = if kind == Kind::LocalPointer { "local " } else { "" };
    Ok(Parameter { declared: format!("{space}{declared}"), kind })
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

/// Returns a kernel to append to the user's file, which is never run. The runtime reports only a
/// `typedef`'s name, and PoCL does not check its size. So the probe encodes the type's size and
/// class as its required work-group size, which can be read back.
pub fn probe(number: usize, declared: &str) -> String {
    let class = format!("__builtin_classify_type(*({declared} *)0)");
    let shape = format!("sizeof({declared}), 1 + ({class} == 1) + 2 * ({class} == 8), 1");
    // NVIDIA's compiler writes invalid PTX for such a kernel if it is empty.
    let kernel = format!("kernel void {PROBE}{number}(global int *unused) {{ *unused = 0; }}");
    format!("\n__attribute__((reqd_work_group_size({shape}))) {kernel}\n")
}

pub fn decode_probe(shape: &[usize]) -> Kind {
    match *shape {
        [bytes, 1, _] => Kind::Bits(bytes),
        [bytes, 2, _] => Kind::Integer(bytes),
        [bytes, 3, _] => Kind::Float(bytes),
        _ => Kind::AnyScalar,
    }
}
