//! Reads the signatures of a PTX file's kernels.
//!
//! The driver reads as many bytes for a parameter as the file declares, so arguments must match.

use super::{Kind, Parameter, Signature};

pub fn signatures(ptx: &str) -> Vec<Signature> {
    without_comments(ptx).split(".entry").skip(1).filter_map(signature).collect()
}

fn without_comments(ptx: &str) -> String {
    let mut code = String::new();
    let mut rest = ptx;
    while let Some((before, after)) = rest.split_once('/') {
        code += before;
        code.push(' ');
        let past = |end| after[1..].split_once(end).map_or("", |(_, rest)| rest);
        rest = match after.as_bytes().first() {
            Some(b'/') => past("\n"),
            Some(b'*') => past("*/"),
            _ => after,
        };
    }
    code + rest
}

fn signature(entry: &str) -> Option<Signature> {
    let head = entry.strip_prefix(char::is_whitespace)?.split('{').next()?;
    let (name, list) = head.split_once('(').unwrap_or((head, ""));
    let declarations = list.split(')').next()?.split(',').filter(|text| !text.trim().is_empty());
    Some(Signature {
        name: name.split_whitespace().next()?.to_owned(),
        parameters: declarations.map(parameter).collect::<Option<_>>()?,
    })
}

/// Reads `.param .u64 .ptr .align 8 name` or `.param .align 8 .b8 name[16]`.
fn parameter(declaration: &str) -> Option<Parameter> {
    let words = || declaration.split('.').filter_map(|part| part.split_whitespace().next());
    let (class, bits) = words().find_map(|word| {
        let (class, bits) = word.split_at_checked(1)?;
        Some((class, bits.parse::<usize>().ok().filter(|_| "usfb".contains(class))?))
    })?;
    let bytes = bits / 8;
    if let Some((_, length)) = declaration.split_once('[') {
        let bytes = bytes.checked_mul(length.split(']').next()?.trim().parse().ok()?)?;
        let declared = format!("a structure of {bytes} bytes");
        return Some(Parameter { declared, kind: Kind::Bits(bytes) });
    }
    let (declared, kind) = match (class, bytes) {
        _ if words().any(|word| word == "ptr") => ("a pointer".to_owned(), Kind::Pointer(None)),
        ("f", _) => (format!("f{bits}"), Kind::Float(bytes)),
        ("b", _) => (format!("{bits} bits"), Kind::Bits(bytes)),
        (_, 8) => ("a pointer or 64-bit integer".to_owned(), Kind::IntegerOrPointer),
        _ => (format!("i{bits} or u{bits}"), Kind::Integer(bytes)),
    };
    Some(Parameter { declared, kind })
}
