use std::{sync::Arc, time::Duration};

use botferry_lang::Plan;
use botferry_types::RunId;
use serde_json::{Map, Value};

use super::*;
use crate::Reason;

pub struct Machine;

impl Machine {
    pub fn new(_plan: Arc<Plan>, _setting: Setting, _checkpoint: Entries) -> Result<Self, Reason> {
        unimplemented!()
    }
    pub fn advance(&mut self, _now: Duration) -> (Vec<Effect>, Standing) {
        unimplemented!()
    }
    pub fn tool_ended(&mut self, _ticket: Ticket, _result: ToolResult) {}
    pub fn answer(&mut self, _operation_key: &str, _values: Map<String, Value>) {}
    pub fn take_changes(&mut self) -> Changes {
        unimplemented!()
    }
}

pub fn output_node(_entry_key: &str, _root: &RunId, _run_id: &RunId) -> Option<String> {
    unimplemented!()
}
