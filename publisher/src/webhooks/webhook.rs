//! A webhook's record, the request that sets it, and what it makes of a delivery. No I/O.

use std::collections::BTreeMap;

use botferry_ledger::Kind;
use botferry_types::{Name, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::format::{Delivery, WebhookFormat};
use crate::{
    ApiError,
    request::{LaunchRequest, check_items},
};

/// A new webhook needs `name`, `format` and `launch`. An update keeps whatever it leaves out, and
/// takes no `name`, `format` or `secret`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WebhookRequest {
    pub name: Option<Name>,
    pub format: Option<WebhookFormat>,
    /// By default, a random one.
    pub secret: Option<String>,
    /// Only these launch. An empty list stands for all.
    pub events: Option<Vec<String>>,
    /// For each JSON pointer into the payload, the values of which it must have one.
    pub when: Option<BTreeMap<String, Vec<String>>>,
    /// For each var, the JSON pointer to its value in the payload.
    pub map: Option<BTreeMap<String, String>>,
    pub launch: Option<LaunchRequest>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub format: WebhookFormat,
    pub events: Vec<String>,
    pub when: BTreeMap<String, Vec<String>>,
    pub map: BTreeMap<String, String>,
    pub launch: LaunchRequest,
    pub created_at: Timestamp,
}

impl Kind for Webhook {
    const KIND: &'static str = "webhook";
}

/// A field as `--var` would give it, so that a number can fill a string. Null counts as absent.
fn text_at(payload: &Value, pointer: &str) -> Option<String> {
    match payload.pointer(pointer)? {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

impl Webhook {
    pub fn new(request: &WebhookRequest, created_at: Timestamp) -> Result<Self, ApiError> {
        let (Some(format), Some(_)) = (request.format, &request.launch) else {
            return Err(ApiError::invalid("a new webhook needs `format` and `launch`"));
        };
        let (events, when, map, launch) = Default::default();
        Self { format, events, when, map, launch, created_at }.amended(request)
    }

    pub fn amended(&self, request: &WebhookRequest) -> Result<Self, ApiError> {
        let amended = Self {
            events: request.events.as_ref().unwrap_or(&self.events).clone(),
            when: request.when.as_ref().unwrap_or(&self.when).clone(),
            map: request.map.as_ref().unwrap_or(&self.map).clone(),
            launch: request.launch.as_ref().unwrap_or(&self.launch).clone(),
            ..*self
        };
        check_items("events", amended.events.iter())?;
        check_items("map", amended.map.values())?;
        check_items("when", amended.when.keys())?;
        amended.when.values().try_for_each(|values| check_items("when", values.iter()))?;
        let mut pointers = amended.when.keys().chain(amended.map.values());
        if let Some(text) = pointers.find(|text| !text.is_empty() && !text.starts_with('/')) {
            return Err(ApiError::invalid(format!("`{text}` is not a JSON pointer"))
                .hint("put `/` before each key, as in `/pull_request/number`"));
        }
        Ok(amended)
    }

    /// Why the delivery launches nothing, if that is so.
    pub fn ignores(&self, Delivery { event, payload, .. }: &Delivery) -> Option<String> {
        if self.format == WebhookFormat::Github && event == "ping" {
            return Some("it is a ping".into());
        }
        if !self.events.is_empty() && !self.events.contains(event) {
            return Some(format!("the event `{event}` is not among the webhook's"));
        }
        let unmet = self.when.iter().find(|(pointer, values)| {
            text_at(payload, pointer).is_none_or(|text| !values.contains(&text))
        });
        unmet.map(|(pointer, _)| format!("`{pointer}` has none of the webhook's values"))
    }

    /// The stored launch, with the label of its runs.
    pub fn labelled_launch(&self, name: &str) -> LaunchRequest {
        let mut launch = self.launch.clone();
        launch.labels.insert("webhook".into(), name.into());
        launch
    }

    pub fn launch_for(&self, name: &str, payload: &Value) -> Result<LaunchRequest, ApiError> {
        let mut launch = self.labelled_launch(name);
        for (var, pointer) in &self.map {
            if let Some(text) = text_at(payload, pointer) {
                launch.vars.insert(var.clone(), text.into());
            } else if !launch.vars.contains_key(var) {
                let message = format!("the payload has nothing at `{pointer}` for var `{var}`");
                return Err(ApiError::new("payload_field_missing", message)
                    .hint("filter such deliveries out, or give the var a value in the launch"));
            }
        }
        Ok(launch)
    }
}
