//! The input's format, and the Schema Registry that Avro needs.

use umavez::codec::{Registry, RegistryAccess};
use umavez_shell::Sources;
use umavez_shell::values::{choice, text};

/// `None` for JSON.
pub(super) fn read(given: &mut Sources) -> Option<Registry> {
    let is_avro = given.take("input_format", choice(&[("json", false), ("avro", true)])).unwrap_or_default();
    let (user, password) = (given.take("registry_user", text), given.take("registry_password", text));
    given.demand(user.is_some() || password.is_none(), "registry_password", "it needs REGISTRY_USER");
    let mut access = RegistryAccess::default();
    (access.token, access.authorities) = (given.take("registry_token", text), given.take("registry_ca", text));
    given.demand(
        user.is_none() || access.token.is_none(),
        "registry_token",
        "other credentials are set too. Keep one kind",
    );
    access.basic = user.map(|user| (user, password.unwrap_or_default()));
    let mut has_url = false;
    let registry = given.take("registry_url", |url| {
        (access.url, has_url) = (url.to_owned(), true);
        Registry::connect(access)
    });
    given.demand(!is_avro || has_url, "input_format", "avro needs REGISTRY_URL");
    given.demand(is_avro || registry.is_none(), "registry_url", "it is used only with INPUT_FORMAT=avro");
    registry
}
