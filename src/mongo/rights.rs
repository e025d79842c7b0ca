//! What the user of this connection may do.

use bson::{Bson, Document, doc};

use super::{Mongo, MongoError, client::QUICK};
use crate::policy::Namespace;

/// The user's privileges. `None` where nobody has logged in, or the server does not list them.
pub struct Rights(Option<Vec<Document>>);

impl Rights {
    /// True only if it is certain that the server would refuse.
    pub fn lacks(&self, action: &str, namespace: &Namespace) -> bool {
        let grants = |privilege: &Document| {
            let (Ok(resource), Ok(actions)) = (privilege.get_document("resource"), privilege.get_array("actions"))
            else {
                return false;
            };
            let names =
                |key: &str, name: &str| resource.get_str(key).is_ok_and(|given| given.is_empty() || given == name);
            let is_covered = resource.contains_key("anyResource")
                || names("db", &namespace.database) && names("collection", &namespace.collection);
            is_covered && actions.iter().filter_map(Bson::as_str).any(|given| given == action || given == "anyAction")
        };
        self.0.as_ref().is_some_and(|privileges| !privileges.iter().any(grants))
    }
}

impl Mongo {
    pub async fn rights(&self) -> Result<Rights, MongoError> {
        let status = self.command("admin", doc! { "connectionStatus": 1, "showPrivileges": true }, QUICK).await?;
        let listed =
            status.get_document("authInfo").and_then(|info| info.get_array("authenticatedUserPrivileges")).ok();
        let privileges = listed.filter(|listed| !listed.is_empty());
        Ok(Rights(privileges.map(|listed| listed.iter().filter_map(Bson::as_document).cloned().collect())))
    }
}
