//! The identity of a control database. An archive records it, and so knows whose holds and approvals apply.

use serde::{Deserialize, Serialize};

/// The default is that of no database.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ControlId(String);
