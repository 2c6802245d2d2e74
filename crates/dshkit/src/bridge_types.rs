//! Holds `bridge/protocol.d.ts` against the Rust types of the bridge's methods. The type check of
//! the bridge does the rest.

use std::borrow::Cow;
use std::fmt::Write;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Value;

use crate::protocol::bridge::{self};
use crate::protocol::refusal::RefusalCode;
use crate::protocol::{ContentBlock, Message};
use crate::{confine, host, model};

const HEAD: &str =
    "// Generated from src/protocol/bridge.rs by `cargo test --workspace --lib bridge_types`.
// biome-ignore-all format: generated
// biome-ignore-all lint: generated
import type { Block, HistoryMessage } from \"./types.js\";
";

/// Types with serialisers of their own are written by hand in `types.d.ts`.
macro_rules! written_by_hand {
    ($($type:ty => $name:literal),*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                $name.into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"$ref": $name})
            }
        }
    )*};
}

written_by_hand!(ContentBlock => "Block", Message => "HistoryMessage");

fn union(members: &[Value], render: impl Fn(&Value) -> String) -> String {
    members.iter().map(render).collect::<Vec<_>>().join(" | ")
}

fn typescript(schema: &Value) -> String {
    let list = |key: &str| schema[key].as_array();
    if let Some(target) = schema["$ref"].as_str() {
        target.rsplit('/').next().unwrap().into()
    } else if let Some(constant) = schema.get("const") {
        constant.to_string()
    } else if let Some(constants) = list("enum") {
        union(constants, Value::to_string)
    } else if let Some(choices) = list("oneOf").or(list("anyOf")) {
        union(choices, typescript)
    } else if let Some(kinds) = list("type") {
        union(kinds, |kind| of_kind(kind, schema))
    } else {
        of_kind(&schema["type"], schema)
    }
}

fn of_kind(kind: &Value, schema: &Value) -> String {
    match (kind.as_str(), schema["properties"].as_object()) {
        (None, _) => "any".into(),
        (Some("integer"), _) => "number".into(),
        (Some("array"), _) => format!("Array<{}>", typescript(&schema["items"])),
        (Some("object"), Some(properties)) => {
            let required = schema["required"].as_array().cloned().unwrap_or_default();
            let fields = properties.iter().map(|(name, field)| {
                let is_required = required.contains(&name.as_str().into());
                let mark = if is_required { "" } else { "?" };
                format!("  {name}{mark}: {};\n", typescript(field))
            });
            format!("{{\n{}}}", fields.collect::<String>())
        }
        (Some("object"), None) => match schema.get("additionalProperties") {
            Some(values) => format!("Record<string, {}>", typescript(values)),
            None => "object | void".into(),
        },
        (Some(plain), _) => plain.into(),
    }
}

#[test]
fn the_bridges_types_are_those_of_the_requests() {
    let mut types = SchemaGenerator::new(SchemaSettings::default());
    let mut text = String::from(HEAD);
    let of_host = [host::requests::methods, model::methods, confine::methods];
    let of_host = of_host.map(|methods| methods(&mut types)).concat();
    for (name, methods) in [
        ("Methods", bridge::methods(&mut types)),
        ("HostMethods", of_host),
    ] {
        writeln!(text, "\nexport interface {name} {{").unwrap();
        for (method, schemas) in methods {
            let [params, result] = schemas.map(|schema| typescript(schema.as_value()));
            writeln!(
                text,
                "  {method:?}: {{ params: {params}; result: {result} }};"
            )
            .unwrap();
        }
        text += "}\n";
    }
    types.subschema_for::<RefusalCode>();
    for (name, schema) in types.definitions() {
        writeln!(text, "\nexport type {name} = {};", typescript(schema)).unwrap();
    }

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/bridge/protocol.d.ts");
    if std::fs::read_to_string(path).ok().as_ref() != Some(&text) {
        std::fs::write(path, text).unwrap();
        panic!("protocol.d.ts was out of date and has been rewritten; run `npm run typecheck`");
    }
}
