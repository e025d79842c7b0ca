//! What the user of this connection may do.

use bson::{Bson, Document, doc};

use super::{
    client::{Mongo, QUICK},
    error::MongoError,
};
use crate::model::Namespace;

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
    /// The `authInfo` of this connection. It is empty where the server refuses to tell.
    pub(in crate::mongo) async fn login(&self, with_privileges: bool) -> Result<Document, MongoError> {
        match self.command("admin", doc! { "connectionStatus": 1, "showPrivileges": with_privileges }, QUICK).await {
            Err(error) if error.is_forbidden() => Ok(Document::new()),
            status => Ok(status?.get_document("authInfo").cloned().unwrap_or_default()),
        }
    }

    pub async fn rights(&self) -> Result<Rights, MongoError> {
        let login = self.login(true).await?;
        let listed = login.get_array("authenticatedUserPrivileges").ok();
        let privileges = listed.filter(|listed| !listed.is_empty());
        Ok(Rights(privileges.map(|listed| listed.iter().filter_map(Bson::as_document).cloned().collect())))
    }
}
