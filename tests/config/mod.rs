//! What the product is given: policy files, names, secrets and connections.

mod connections;
mod guide;
mod input_limits;
mod odd_names;
mod policy_file;
mod secrets;
mod shipped_files;
