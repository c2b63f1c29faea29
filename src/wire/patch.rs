//! The difference between two JSON values. Counters become small numbers, which compress well.
//!
//! docs/recordings.md specifies it.

use std::io;

use serde_json::{Map, Value, json};

const WHOLE: &str = "=";

/// None where they are the same.
pub fn between(old: &Value, new: &Value) -> Option<Value> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let changed = new.iter().filter_map(|(key, value)| {
                let patch =
                    old.get(key).map_or_else(|| Some(whole(value)), |it| between(it, value));
                Some((key.clone(), patch?))
            });
            let gone = old.keys().filter(|key| !new.contains_key(*key));
            let patch: Map<_, _> =
                changed.chain(gone.map(|key| (key.clone(), Value::Null))).collect();
            (!patch.is_empty()).then_some(patch.into())
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            let mut patches: Vec<_> = old.iter().zip(new).map(|(a, b)| between(a, b)).collect();
            patches.truncate(patches.iter().rposition(Option::is_some)? + 1);
            Some(patches.into_iter().map(|patch| patch.unwrap_or(0.into())).collect())
        }
        _ if old == new => None,
        _ => Some(match old.as_u64().zip(new.as_u64()) {
            Some((old, new)) => new.wrapping_sub(old).cast_signed().into(),
            None => whole(new),
        }),
    }
}

fn whole(value: &Value) -> Value {
    if value.is_string() || value.is_boolean() { value.clone() } else { json!({ WHOLE: value }) }
}

pub fn apply(target: &mut Value, patch: Value) -> io::Result<()> {
    let misfit =
        || io::Error::new(io::ErrorKind::InvalidData, "a change does not fit what came before it");
    match patch {
        Value::Number(step) if step.as_i64() == Some(0) => {}
        Value::Number(step) => {
            let (old, step) = target.as_u64().zip(step.as_i64()).ok_or_else(misfit)?;
            *target = old.wrapping_add_signed(step).into();
        }
        Value::Array(patches) => {
            let items = target.as_array_mut().filter(|items| items.len() >= patches.len());
            for (item, patch) in items.ok_or_else(misfit)?.iter_mut().zip(patches) {
                apply(item, patch)?;
            }
        }
        Value::Object(mut patches) => {
            if let Some(value) = patches.remove(WHOLE) {
                *target = value;
                return Ok(());
            }
            let fields = target.as_object_mut().ok_or_else(misfit)?;
            for (key, patch) in patches {
                match patch {
                    Value::Null => drop(fields.remove(&key)),
                    _ => apply(fields.entry(key).or_insert(Value::Null), patch)?,
                }
            }
        }
        value => *target = value,
    }
    Ok(())
}
