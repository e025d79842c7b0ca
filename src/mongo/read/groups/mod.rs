//! `retain_by` and `keep_last` on one collection: how long each document stays beyond `retain`.

mod newest;
mod rules;
mod tenants;

pub use self::{
    newest::{group_index_key, has_group_index},
    rules::{GroupFlaw, GroupRules, Keeping, Stay},
    tenants::TenantTable,
};
