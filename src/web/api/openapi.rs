//! The OpenAPI 3.1 document, from the table of routes and the types that they take and give.

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::route::Route;
use crate::catalog::import::names;
use crate::error::Code;

const SCHEMAS: &str = "/components/schemas";

pub fn document(routes: &[Route]) -> Value {
    let mut generator =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = SCHEMAS.into()).into_generator();
    let mut paths = json!({});
    let ids = names::for_tools(
        routes.iter().map(|route| format!("{} {}", route.method, &route.path[3..])).map(|line| (line.clone(), line)),
    );
    for (route, id) in routes.iter().zip(ids) {
        let (who, summary) = route.summary.split_once(": ").unwrap_or_default();
        let mut operation = json!({ "operationId": id, "summary": summary, "description": format!("Who: {who}."), "tags": [route.path.split('/').nth(2)] });
        let placeholder = route.path.split(['{', '}']).nth(1);
        let mut parameters: Vec<_> =
            placeholder.iter().map(|name| parameter(name, "path", json!({ "type": "string" }))).collect();
        parameters.extend(route.takes_idempotency_key.then(|| {
            parameter("Idempotency-Key", "header", json!({ "type": "string", "minLength": 1, "maxLength": 255 }))
        }));
        if let Some(reference) = route.input.map(|describe| describe(&mut generator).to_value()) {
            let name =
                reference["$ref"].as_str().and_then(|reference| reference.rsplit('/').next()).unwrap_or_default();
            let input = generator.definitions().get(name).cloned().unwrap_or_default();
            if route.method == "GET" {
                parameters.extend(
                    input["properties"]
                        .as_object()
                        .into_iter()
                        .flatten()
                        .map(|(name, schema)| parameter(name, "query", never_null(schema.clone()))),
                );
            } else {
                operation["requestBody"] = json!({ "required": input["required"].is_array(), "content": { "application/json": { "schema": reference } } });
            }
        }
        let content = match route.output {
            Some(describe) => json!({ "application/json": { "schema": describe(&mut generator) } }),
            None => route.file_types.iter().map(|media_type| (*media_type, json!({}))).collect(),
        };
        operation["parameters"] = parameters.into();
        operation["responses"] = json!({ route.status.to_string(): { "description": "Done", "content": content }, "default": { "$ref": "#/components/responses/Error" } });
        if route.is_public {
            operation["security"] = json!([{}, { "bearer": [] }]);
        }
        paths[route.path][route.method.to_lowercase()] = operation;
    }
    let mut schemas: Map<_, _> = generator.take_definitions(true);
    schemas.insert("Error".into(), error_schema());
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Stallage",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Accounts, services, pay tokens and books. Paid calls are made at /mcp and /proxy. Amounts are USDC as decimal strings.",
            "license": { "name": "Apache-2.0", "identifier": "Apache-2.0" },
        },
        "servers": [{ "url": "/" }],
        "security": [{ "bearer": [] }],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": { "Error": { "description": "A refusal or failure", "content": { "application/json": { "schema": { "$ref": format!("#{SCHEMAS}/Error") } } } } },
            "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer", "description": "An API key, the admin key or a pay token." } },
        },
    })
}

fn parameter(name: &str, place: &str, schema: Value) -> Value {
    json!({ "name": name, "in": place, "required": place == "path", "schema": schema })
}

/// An optional value is one that may be left out; nothing in a query is null.
fn never_null(mut schema: Value) -> Value {
    if let Some([kind, null]) = schema["type"].as_array().map(Vec::as_slice)
        && null == "null"
    {
        schema["type"] = kind.clone();
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
    }
    schema
}

fn error_schema() -> Value {
    let codes: Vec<_> = Code::ALL.iter().map(|code| json!({ "const": code, "description": code.meaning(), "x-status": code.http_status(), "x-retryable": code.retryable() })).collect();
    let fields = json!({ "code": { "oneOf": codes }, "message": { "type": "string" }, "retryable": { "type": "boolean" }, "retryAfterMs": { "type": "integer" } });
    json!({ "type": "object", "required": ["error"], "properties": { "error": { "type": "object", "required": ["code", "message", "retryable"], "properties": fields } } })
}
