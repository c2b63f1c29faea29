//! The macros in which `schema` is written. Each implements `Serialize`, `Deserialize` and `Wire`.
//!
//! They name every field and variant, so one that `model` gains does not compile until it has its
//! stored name.

/// A struct, as a JSON object: `field = "key"`. With `unless TEST`, a field that passes is left out.
macro_rules! object {
    ($type:ident { $($field:ident = $key:literal $(unless $is_omitted:path)?),* $(,)? }) => {
        const _: () = {
            use serde::de::{IgnoredAny, MapAccess, Visitor};
            use serde::ser::SerializeMap;
            use $crate::wire::codec::{Key, Variant, Wire, field};

            impl serde::Serialize for $type {
                fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                    let mut map = output.serialize_map(None)?;
                    $(if true $(&& !$is_omitted(&self.$field))? {
                        map.serialize_entry($key, &self.$field)?;
                    })*
                    map.end()
                }
            }

            struct Fields;

            impl<'de> Visitor<'de> for Fields {
                type Value = Option<$type>;

                fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                    f.write_str("an object")
                }

                fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                    $(let mut $field = None;)*
                    while let Some(Key(key)) = map.next_key()? {
                        match &*key {
                            $($key => $field = Some(map.next_value()?),)*
                            _ => map.next_value().map(|IgnoredAny| ())?,
                        }
                    }
                    $(let Some($field) = field($field, $key)? else { return Ok(None) };)*
                    Ok(Some($type { $($field),* }))
                }
            }

            impl Wire for $type {
                fn decode<'de, D: serde::Deserializer<'de>>(source: D) -> Result<Option<Self>, D::Error> {
                    source.deserialize_map(Fields)
                }

                fn retain(&mut self, is_known: &mut dyn FnMut(Variant) -> bool) -> bool {
                    $(self.$field.retain_or_replace(is_known))&&*
                }
            }
        };
        $crate::wire::macros::strict!($type);
    };
}

/// An enum: a variant without data is its name, and one with data is `{"name": data}`.
///
/// `since N` marks a variant that revision N added, and `=> VALUE` is what readers from before
/// then get in its place. `else VALUE` is what this release reads an unknown variant as.
macro_rules! variants {
    ($type:ident { $(
        $variant:ident $(($($item:ident),+))? $({ $($field:ident = $key:literal),+ })?
            = $name:literal $(since $since:literal $(=> $older:expr)?)?
    ),* $(,)? } $(else $stand_in:expr)?) => {
        #[allow(unused, clippy::all, clippy::pedantic, reason = "it serves every shape of enum")]
        const _: () = {
            use serde::de::{Error, IgnoredAny, MapAccess, Visitor};
            use serde::ser::SerializeStructVariant;
            use $crate::wire::codec::{Key, Known, Variant, Wire, field_of};
            use $crate::wire::macros::variants;

            impl $type {
                /// Its name in recordings and in reports for scripts.
                pub fn stable_name(&self) -> &'static str {
                    match self { $(Self::$variant { .. } => $name),* }
                }
            }

            impl serde::Serialize for $type {
                fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                    match self {$(
                        Self::$variant $(($($item),+))? $({ $($field),+ })? => {
                            variants!(@write output $name $(($($item),+))? $({ $($field $key)+ })?)
                        }
                    )*}
                }
            }

            struct Tagged;

            impl<'de> Visitor<'de> for Tagged {
                type Value = Option<$type>;

                fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                    f.write_str("a name, or an object with one key")
                }

                fn visit_str<E: Error>(self, name: &str) -> Result<Self::Value, E> {
                    Ok(match name {
                        $($name => variants!(@bare $type $variant $($($item)+)? $($($field)+)?),)*
                        _ => None,
                    })
                }

                fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                    let Key(name) = map.next_key()?.ok_or_else(|| Error::invalid_length(0, &self))?;
                    match &*name {
                        $($name => variants!(@read map $type $variant $(($($item),+))? $({ $($field $key)+ })?),)*
                        _ => map.next_value().map(|IgnoredAny| None),
                    }
                }
            }

            impl Wire for $type {
                fn decode<'de, D: serde::Deserializer<'de>>(source: D) -> Result<Option<Self>, D::Error> {
                    source.deserialize_any(Tagged)
                }

                $(fn stand_in() -> Option<Self> {
                    Some($stand_in)
                })?

                fn retain(&mut self, is_known: &mut dyn FnMut(Variant) -> bool) -> bool {
                    const ALL: &[(&str, u32)] = &[$(($name, 0 $(+ $since)?)),*];
                    match self {$(
                        Self::$variant $(($($item),+))? $({ $($field),+ })? => {
                            if is_known(Variant { name: $name, since: 0 $(+ $since)?, all: ALL }) {
                                return true
                                    $($(&& $item.retain_or_replace(is_known))+)?
                                    $($(&& $field.retain_or_replace(is_known))+)?;
                            }
                            $($(*self = $older; return self.retain(is_known);)?)?
                            false
                        }
                    )*}
                }
            }
        };
        $crate::wire::macros::strict!($type);
    };

    (@write $output:ident $name:literal) => { $output.serialize_str($name) };
    (@write $output:ident $name:literal ($($item:ident),+)) => {
        $output.serialize_newtype_variant("", 0, $name, &($($item),+))
    };
    (@write $output:ident $name:literal { $($field:ident $key:literal)+ }) => {{
        let mut fields = $output.serialize_struct_variant("", 0, $name, [$($key),+].len())?;
        $(fields.serialize_field($key, $field)?;)+
        fields.end()
    }};

    (@bare $type:ident $variant:ident) => { Some($type::$variant) };
    (@bare $type:ident $variant:ident $($data:ident)+) => { None };

    (@read $map:ident $type:ident $variant:ident) => { $map.next_value().map(|IgnoredAny| None) };
    (@read $map:ident $type:ident $variant:ident ($($item:ident),+)) => {
        $map.next_value().map(|Known(data)| data.map(|($($item),+)| $type::$variant($($item),+)))
    };
    (@read $map:ident $type:ident $variant:ident { $($field:ident $key:literal)+ }) => {{
        let object: serde_json::Value = $map.next_value()?;
        $(let Some($field) = field_of(&object, $key)? else { return Ok(None) };)+
        Ok(Some($type::$variant { $($field),+ }))
    }};
}

/// Structs of one field, each as that field.
macro_rules! transparent {
    ($($type:ident),*) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                self.0.serialize(output)
            }
        }

        impl $crate::wire::Wire for $type {
            fn decode<'de, D: serde::Deserializer<'de>>(source: D) -> Result<Option<Self>, D::Error> {
                Ok($crate::wire::Wire::decode(source)?.map(Self))
            }

            fn retain(&mut self, is_known: &mut dyn FnMut($crate::wire::Variant) -> bool) -> bool {
                $crate::wire::Wire::retain(&mut self.0, is_known)
            }
        }
        $crate::wire::macros::strict!($type);
    )*};
}

/// `Deserialize`, for messages that are of no use if they are unknown as a whole.
macro_rules! strict {
    ($type:ident) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
                let $crate::wire::Known(value) = serde::Deserialize::deserialize(source)?;
                value.ok_or_else(|| serde::de::Error::custom("it is from a newer gpudog"))
            }
        }
    };
}

pub(super) use {object, strict, transparent, variants};
