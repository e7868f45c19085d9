//! The OpenAPI 3.1 document, made from the endpoints' descriptions.

use belljar_protocol::Method;
use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use crate::{
    endpoint::{Endpoint, Input},
    failure::ErrorReply,
    v1::LAST_EVENT_ID,
};

pub fn document(endpoints: &[Endpoint]) -> Value {
    let mut schemas = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let mut paths = json!({});
    let mut groups = Vec::new();
    for endpoint in endpoints {
        let method = match endpoint.method {
            Method::Get => "get",
            Method::Post => "post",
            Method::Put => "put",
            Method::Patch => "patch",
            Method::Delete | Method::DeleteWithBody => "delete",
        };
        paths[endpoint.path.replace('*', "")][method] = operation(endpoint, &mut schemas);
        let tag = json!({ "name": group(endpoint) });
        if !groups.contains(&tag) {
            groups.push(tag);
        }
    }
    let error = json!({
        "description": "A refusal or failure; `code` tells which.",
        "content": { "application/json": { "schema": schemas.subschema_for::<ErrorReply>() } },
    });
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Belljar",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Isolated Linux computers for AI agents. Routes under `/v1` act on the \
                default sandbox; put `/s/{sandbox}` in front to act on any other.",
            "license": { "name": "Apache-2.0", "identifier": "Apache-2.0" },
        },
        "tags": groups,
        "paths": paths,
        "security": [{ "bearer": [] }, { "header": [] }, { "basic": [] }, { "ticket": [] }],
        "components": {
            "schemas": schemas.take_definitions(true),
            "responses": { "Error": error },
            "securitySchemes": {
                "bearer": { "type": "http", "scheme": "bearer" },
                "header": { "type": "apiKey", "in": "header", "name": "X-AIO-API-Key" },
                "basic": { "type": "http", "scheme": "basic" },
                "ticket": { "type": "apiKey", "in": "query", "name": "ticket" },
            },
        },
    })
}

fn group(endpoint: &Endpoint) -> &'static str {
    endpoint.name.split('.').next().unwrap_or_default()
}

fn operation(endpoint: &Endpoint, schemas: &mut SchemaGenerator) -> Value {
    let mut success = json!({ "description": endpoint.status.canonical_reason() });
    if let Some((media_type, describe)) = endpoint.output {
        success["content"][media_type]["schema"] = describe(schemas).into();
    }
    let mut operation = json!({
        "operationId": endpoint.name,
        "tags": [group(endpoint)],
        "description": endpoint.description,
        "responses": {
            endpoint.status.as_str(): success,
            "default": { "$ref": "#/components/responses/Error" },
        },
    });
    add_input(&mut operation, endpoint, schemas);
    if endpoint.keyless {
        operation["security"] = json!([]);
    }
    if endpoint.per_sandbox {
        operation["servers"] = json!([
            { "url": "/", "description": "The default sandbox" },
            { "url": "/s/{sandbox}", "variables": { "sandbox": { "default": "ID" } } },
        ]);
    }
    operation
}

fn add_input(operation: &mut Value, endpoint: &Endpoint, schemas: &mut SchemaGenerator) {
    let mut fields = match endpoint.input {
        Input::Parameters(describe) => describe(schemas).into(),
        Input::None | Input::Form(_) => json!({}),
    };
    let mut parameters = Vec::new();
    for name in endpoint.path.split('/').filter_map(|s| s.strip_prefix('{')?.strip_suffix('}')) {
        let name = name.trim_start_matches('*');
        let schema = take_field(&mut fields, name).0.unwrap_or(json!({ "type": "string" }));
        parameters.push(parameter(name, "path", true, schema));
    }
    for (name, description) in endpoint.headers {
        let schema = json!({ "type": "string", "description": description });
        parameters.push(parameter(name, "header", false, schema));
    }
    take_field(&mut fields, LAST_EVENT_ID);

    let names: Vec<_> =
        fields["properties"].as_object().into_iter().flatten().map(|(n, _)| n.clone()).collect();
    if let Input::Form(describe) = endpoint.input {
        operation["requestBody"] = describe();
    } else if !endpoint.method.has_body() {
        for name in names {
            let (schema, required) = take_field(&mut fields, &name);
            parameters.extend(schema.map(|schema| parameter(&name, "query", required, schema)));
        }
    } else if !names.is_empty() {
        operation["requestBody"] = json!({
            "required": fields["required"].as_array().is_some_and(|names| !names.is_empty()),
            "content": { "application/json": { "schema": fields } },
        });
    }
    if !parameters.is_empty() {
        operation["parameters"] = parameters.into();
    }
}

/// Removes a field from an object's schema. Returns its schema, and whether it was required.
fn take_field(object: &mut Value, name: &str) -> (Option<Value>, bool) {
    let required = object.get_mut("required").and_then(Value::as_array_mut);
    let required = required.is_some_and(|names| names.extract_if(.., |n| n == name).count() > 0);
    let properties = object.get_mut("properties").and_then(Value::as_object_mut);
    (properties.and_then(|properties| properties.remove(name)), required)
}

fn parameter(name: &str, place: &str, required: bool, mut schema: Value) -> Value {
    let mut parameter = json!({ "name": name, "in": place, "required": required });
    if let Some(text) = schema.as_object_mut().and_then(|schema| schema.remove("description")) {
        parameter["description"] = text;
    }
    parameter["schema"] = schema;
    parameter
}
