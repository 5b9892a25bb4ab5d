mod archive;
mod blob;
mod freeze;
mod layer;
mod refusal;
mod snapshot;
mod support;
mod witness;
