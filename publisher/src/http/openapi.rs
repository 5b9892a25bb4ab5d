//! The OpenAPI document, made from the route table and the types in each handler's signature.

use std::sync::LazyLock;

use axum::{
    Json,
    body::Body,
    extract::State,
    http::{HeaderMap, header},
    response::{IntoResponse, NoContent, Response},
};
use schemars::{
    JsonSchema, SchemaGenerator,
    generate::SchemaSettings,
    transform::{RecursiveTransform, ReplaceBoolSchemas},
};
use serde_json::{Map, Value, json};

use super::{
    extract::{JsonBody, PAGE_ITEMS_MAX, Parameters, Segments, Target},
    schemas::{join_constants, split_variants, without_null},
    table::Route,
};
use crate::{ApiError, Caller, access::TENANT_HEADER};

/// One route's description, while it is being put together.
pub struct Operation<'a> {
    schemas: &'a mut SchemaGenerator,
    parameters: Vec<Value>,
    body: Option<Value>,
    responses: Map<String, Value>,
}

impl Operation<'_> {
    pub fn answers<T: JsonSchema>(&mut self, status: u16, description: &str) {
        let content = json!({"application/json": {"schema": self.schemas.subschema_for::<T>()}});
        let response = json!({"description": description, "content": content});
        self.responses.insert(status.to_string(), response);
    }

    /// Adds a form of the answer 200 that is not JSON.
    pub fn answers_as(&mut self, media_type: &str, schema: Value) {
        let response = self.responses.entry("200").or_insert(json!({"description": "Done"}));
        response["content"][media_type] = json!({"schema": schema});
    }
}

fn bytes_schema() -> Value {
    json!({"type": "string", "format": "binary"})
}

/// An answer that is the bytes of a file.
pub struct Download(pub Body);

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let headers = [
            (header::CONTENT_TYPE, "application/octet-stream"),
            (header::CONTENT_DISPOSITION, "attachment"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox"),
        ];
        (headers, self.0).into_response()
    }
}

impl Described for Download {
    fn describe(operation: &mut Operation) {
        operation.answers_as("application/octet-stream", bytes_schema());
    }
}

/// What an argument or the result of a handler adds to its route's description.
pub trait Described {
    const READS_QUERY: bool = false;

    fn describe(_: &mut Operation) {}
}

impl<T> Described for State<T> {}
impl Described for Caller {}
impl Described for Target {}
impl Described for Segments {}
impl Described for HeaderMap {}
impl Described for Response {}

impl Described for Body {
    fn describe(operation: &mut Operation) {
        let bytes = json!({"schema": bytes_schema()});
        operation.body = Some(json!({"content": {"application/octet-stream": bytes}}));
    }
}

impl<T: JsonSchema> Described for JsonBody<T> {
    fn describe(operation: &mut Operation) {
        let schema = operation.schemas.subschema_for::<T>();
        operation.body = Some(json!({"content": {"application/json": {"schema": schema}}}));
    }
}

impl<T: JsonSchema> Described for Parameters<T> {
    const READS_QUERY: bool = true;

    fn describe(operation: &mut Operation) {
        let schema = T::json_schema(operation.schemas);
        let fields = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
        let required = schema.get("required").and_then(Value::as_array);
        operation.parameters.extend(fields.map(|(name, field)| {
            let mut schema = without_null(field);
            if name == "limit" {
                (schema["minimum"], schema["maximum"]) = (1.into(), PAGE_ITEMS_MAX.into());
            }
            let required = required.is_some_and(|names| names.contains(&json!(name)));
            json!({"name": name, "in": "query", "required": required, "schema": schema})
        }));
    }
}

impl<T: JsonSchema> Described for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.answers::<T>(200, "Done");
    }
}

impl Described for NoContent {
    fn describe(operation: &mut Operation) {
        operation.responses.insert("204".into(), json!({"description": "Done"}));
    }
}

impl<T: Described> Described for Result<T, ApiError> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
    }
}

/// A handler, all of whose arguments and whose result describe themselves.
pub trait Signature<Arguments> {
    const READS_QUERY: bool;

    fn describe(operation: &mut Operation);
}

macro_rules! signature {
    ($($argument:ident)*) => {
        impl<H, R, $($argument: Described),*> Signature<($($argument,)*)> for H
        where
            H: FnOnce($($argument),*) -> R,
            R: Future<Output: Described>,
        {
            const READS_QUERY: bool = false $(|| $argument::READS_QUERY)*;

            fn describe(operation: &mut Operation) {
                $($argument::describe(operation);)*
                R::Output::describe(operation);
            }
        }
    };
}

signature!();
signature!(A);
signature!(A B);
signature!(A B C);
signature!(A B C D);
signature!(A B C D E);

fn describe(route: &Route, schemas: &mut SchemaGenerator) -> Value {
    let names = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let parameters = names.map(|name| {
        let name = name.trim_start_matches('*');
        json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}})
    });
    let refusal = json!({"application/json": {"schema": schemas.subschema_for::<ApiError>()}});
    let mut operation =
        Operation { schemas, parameters: parameters.collect(), body: None, responses: Map::new() };
    (route.describe)(&mut operation);
    let Operation { mut parameters, body, mut responses, .. } = operation;
    let tenant = route.role.map(|_| (TENANT_HEADER, "Where the platform's admin acts"));
    parameters.extend(route.headers.iter().copied().chain(tenant).map(|(name, description)| {
        json!({"name": name, "in": "header", "description": description, "schema": {"type": "string"}})
    }));
    responses.insert("default".into(), json!({"description": "Refused", "content": refusal}));
    let mut described = json!({
        "operationId": route.id,
        "summary": route.summary,
        "security": Vec::from_iter(route.role.map(|role| json!({"token": [role]}))),
        "parameters": parameters,
        "responses": responses,
    });
    if let Some(body) = body {
        described["requestBody"] = body;
    }
    described
}

fn document() -> Value {
    let mut any_value = ReplaceBoolSchemas::default();
    any_value.skip_additional_properties = true;
    let mut settings = SchemaSettings::draft2020_12()
        .with_transform(any_value)
        .with_transform(RecursiveTransform(join_constants));
    settings.definitions_path = "/components/schemas".into();
    let (mut schemas, mut paths) = (settings.into_generator(), json!({}));
    for route in super::routes().0 {
        let (path, method) = (route.path.replace('*', ""), route.method.as_str().to_lowercase());
        paths[path][method] = describe(&route, &mut schemas);
    }
    let mut schemas = schemas.take_definitions(true);
    let variants = schemas.iter_mut().flat_map(|(name, schema)| split_variants(name, schema));
    let variants: Vec<_> = variants.collect();
    schemas.extend(variants);
    schemas.sort_keys();
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Botferry", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}

pub async fn serve() -> Json<&'static Map<String, Value>> {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(document);
    Json(DOCUMENT.as_object().expect("it is written as an object"))
}
