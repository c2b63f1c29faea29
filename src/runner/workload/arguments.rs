//! Checks a user's arguments against their kernel's parameters.

use crate::model::{Argument, NumberClass, NumberType, UserKernel};
use crate::runner::backend::{Kind, Parameter, Signature};
use crate::words::{counted, joined};

/// Finds the kernel that the user means, and checks that the arguments fit it.
pub fn select<'a>(all: &'a [Signature], kernel: &UserKernel) -> Result<&'a Signature, String> {
    let signature = find(all, kernel)?;
    let (name, parameters) = (&signature.name, &signature.parameters);
    if parameters.len() != kernel.arguments.len() {
        return Err(format!(
            "{name} takes {} ({}), and got {}. Give one --arg for each, in order.",
            counted(parameters.len(), "argument"),
            joined(parameters.iter().map(|parameter| &parameter.declared), ", "),
            kernel.arguments.len(),
        ));
    }
    let pairs = parameters.iter().zip(&kernel.arguments).zip(1..);
    for ((Parameter { declared, kind }, argument), position) in pairs {
        if !fits(argument, *kind) {
            let (given, wanted) = (describe(argument), example(*kind));
            return Err(format!(
                "argument {position} of {name} is {declared}, and got {given}. {wanted}."
            ));
        }
    }
    Ok(signature)
}

fn find<'a>(all: &'a [Signature], kernel: &UserKernel) -> Result<&'a Signature, String> {
    let file = kernel.path.display();
    let names = joined(all.iter().map(|signature| &signature.name), ", ");
    let candidates: Vec<&Signature> = match &kernel.entry {
        None => all.iter().collect(),
        Some(entry) => {
            // This is how C++ mangles a function outside any namespace.
            let mangled = format!("_Z{}{entry}", entry.len());
            let named = |signature: &&Signature| {
                signature.name == *entry || signature.name.starts_with(&mangled)
            };
            all.iter().filter(named).collect()
        }
    };
    match (&candidates[..], &kernel.entry) {
        ([only], _) => Ok(only),
        _ if all.is_empty() => Err(format!("{file} defines no kernel.")),
        ([], Some(entry)) => Err(format!("{file} has no kernel {entry:?}. It has: {names}.")),
        _ => Err(format!("{file} has several kernels; choose one with --entry: {names}.")),
    }
}

fn fits(argument: &Argument, kind: Kind) -> bool {
    let is_float = |number: NumberType| number.class == NumberClass::Float;
    let holds_pointer = matches!(kind, Kind::IntegerOrPointer | Kind::Bits(8));
    let holds_elements = |given: NumberType| match kind {
        Kind::Pointer(Some(element)) => {
            element.bytes == given.bytes && is_float(element) == is_float(given)
        }
        Kind::Pointer(None) => true,
        _ => holds_pointer,
    };
    match *argument {
        Argument::Buffer { of, .. } => holds_elements(of),
        Argument::AbortFlag => holds_elements(NumberType::new(NumberClass::Unsigned, 4)),
        Argument::Local(_) => kind == Kind::LocalPointer,
        Argument::Offset => offset_bytes(kind).is_some(),
        Argument::Scalar { of, .. } => match kind {
            Kind::Integer(bytes) => bytes == of.bytes && !is_float(of),
            Kind::Float(bytes) => bytes == of.bytes && is_float(of),
            Kind::IntegerOrPointer => of.bytes == 8 && !is_float(of),
            Kind::Bits(bytes) => bytes == of.bytes,
            Kind::AnyScalar => true,
            Kind::Pointer(_) | Kind::LocalPointer => false,
        },
    }
}

/// The width of a parameter that can hold a slice's offset.
pub fn offset_bytes(kind: Kind) -> Option<usize> {
    match kind {
        Kind::Integer(bytes @ (4 | 8)) | Kind::Bits(bytes @ (4 | 8)) => Some(bytes),
        Kind::IntegerOrPointer => Some(8),
        _ => None,
    }
}

fn describe(argument: &Argument) -> String {
    match argument {
        Argument::Scalar { of, .. } => format!("a scalar {of}"),
        Argument::Buffer { of, .. } => format!("a buffer of {of}"),
        Argument::Local(_) => "local memory".to_owned(),
        Argument::AbortFlag => "the abort flag, a pointer to u32".to_owned(),
        Argument::Offset => "the offset, an integer of 32 or 64 bits".to_owned(),
    }
}

fn example(kind: Kind) -> String {
    match kind {
        Kind::Pointer(Some(element)) => format!("Pass --arg buf:{element}:COUNT"),
        Kind::Pointer(None) => "Pass --arg buf:TYPE:COUNT".to_owned(),
        Kind::LocalPointer => "Pass --arg local:SIZE".to_owned(),
        Kind::Integer(bytes) => format!("Pass --arg i{}:VALUE", 8 * bytes),
        Kind::Float(bytes) => format!("Pass --arg f{}:VALUE", 8 * bytes),
        Kind::IntegerOrPointer => "Pass --arg buf:TYPE:COUNT or i64:VALUE".to_owned(),
        Kind::Bits(bytes @ (1 | 2 | 4 | 8)) => format!("Pass a value of {} bits", 8 * bytes),
        Kind::AnyScalar => "Pass --arg TYPE:VALUE".to_owned(),
        Kind::Bits(_) => "Structures can't be passed; wrap the kernel in one that builds it".into(),
    }
}
