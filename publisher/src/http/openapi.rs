//! The OpenAPI document, made from the route table and the types in each handler's signature.

use std::sync::LazyLock;

use axum::{
    Json,
    body::Body,
    extract::State,
    http::HeaderMap,
    response::{NoContent, Response},
};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::{
    extract::{JsonBody, Parameters, Segments, Target},
    table::Route,
};
use crate::{ApiError, Caller};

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
}

/// What an argument or the result of a handler adds to its route's description.
pub trait Described {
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
        let bytes = json!({"schema": {"type": "string", "format": "binary"}});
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
    fn describe(operation: &mut Operation) {
        let schema = T::json_schema(operation.schemas);
        let fields = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
        let query =
            fields.map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema}));
        operation.parameters.extend(query);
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
    fn describe(operation: &mut Operation);
}

macro_rules! signature {
    ($($argument:ident)*) => {
        impl<H, R, $($argument: Described),*> Signature<($($argument,)*)> for H
        where
            H: FnOnce($($argument),*) -> R,
            R: Future<Output: Described>,
        {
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
    let Operation { parameters, body, mut responses, .. } = operation;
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
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    let (mut schemas, mut paths) = (settings.into_generator(), json!({}));
    for route in super::routes().0 {
        let (path, method) = (route.path.replace('*', ""), route.method.as_str().to_lowercase());
        paths[path][method] = describe(&route, &mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Botferry", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}

pub async fn serve() -> Json<&'static Value> {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(document);
    Json(&DOCUMENT)
}
