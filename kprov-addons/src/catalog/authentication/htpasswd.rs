//! An htpasswd identity provider, with given or generated passwords.

use std::collections::{BTreeMap, HashSet};

use kprov_core::guest::quote;
use kprov_core::id::{random, sha256};
use kprov_core::secret::Secret;
use kprov_core::{Context, Error, Result};
use kprov_kubernetes::objects::build_secret;
use kprov_model::storage::StateKey;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::oauth::{CONFIG_NAMESPACE, Credentials, get_api_url};
use crate::context::AddonContext;
use crate::resource::AddonResource;

/// The name of the identity provider and of its Secret.
pub const PROVIDER_NAME: &str = "kprov-htpasswd";
/// bcrypt ignores any further bytes.
const MAX_PASSWORD_BYTES: usize = 72;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Htpasswd {
    /// The admin's user name. The default is `admin`.
    #[schemars(extend("format" = "keyword"))]
    admin: Option<String>,
    /// The admin's password. By default it is generated, and differs from the users' passwords.
    admin_password: Option<Secret>,
    /// The number of users in addition to the admin.
    #[schemars(range(max = 2000))]
    users: u32,
    /// The prefix of each numbered user name.
    #[schemars(extend("format" = "keyword"))]
    prefix: Option<String>,
    /// One password for all users.
    password: Option<Secret>,
    /// The passwords of individual users, by name. A name that is not numbered adds a user.
    #[schemars(extend("propertyNames" = { "format": "keyword" }))]
    passwords: BTreeMap<String, Secret>,
    /// Whether kprov generates a password for each user, or one for all.
    generate: PasswordGeneration,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum PasswordGeneration {
    #[default]
    Each,
    Shared,
}

impl Htpasswd {
    fn get_admin_name(&self) -> &str {
        self.admin.as_deref().unwrap_or("admin")
    }

    fn list_user_names(&self) -> Vec<String> {
        let prefix = self.prefix.as_deref().unwrap_or("user");
        let mut unique_names = HashSet::new();
        (1..=self.users)
            .map(|number| format!("{prefix}{number}"))
            .chain(self.passwords.keys().cloned())
            .filter(|name| unique_names.insert(name.clone()))
            .collect()
    }

    pub fn validate(&self) -> Result<()> {
        let admin = self.get_admin_name();
        if admin == "kubeadmin" || self.list_user_names().iter().any(|name| name == admin) {
            return Err(Error::bad_input(format!("another user has the admin's name, {admin}"))
                .fix("choose another name; the admin's password goes in `admin_password`")
                .at(["admin"]));
        }
        Ok(())
    }

    /// Returns the admin's credentials, and the resources: the htpasswd Secret and `credentials.txt`.
    pub async fn render_resources<'a>(&self, context: &AddonContext) -> Result<(Credentials, Vec<AddonResource<'a>>)> {
        let generate_seed = || Ok(hex::encode(random::<32>()));
        let seed = StateKey::new_text("htpasswd seed").load_or_create(context.get_storage().as_ref(), generate_seed)?;
        let accounts = self.resolve_accounts(&seed, context).await?;
        let admin = accounts[0].clone();
        let content = format_htpasswd(&accounts, &seed)?;
        let secret = build_secret(CONFIG_NAMESPACE, PROVIDER_NAME, [("htpasswd", content)]);
        let credentials_file = AddonResource::defer(Value::Null, move |target| async move {
            Ok(vec![AddonResource::File {
                name: "credentials.txt",
                content: format_credentials_file(&accounts, &get_api_url(target).await?),
            }])
        });
        Ok((admin, vec![AddonResource::from_object(secret), credentials_file]))
    }

    /// Returns every account, the admin first. Generated passwords derive from `seed`, and so are stable.
    async fn resolve_accounts(&self, seed: &str, context: &AddonContext) -> Result<Vec<Credentials>> {
        let mut requests = vec![(
            self.get_admin_name().to_owned(),
            self.admin_password.as_ref(),
            "admin".to_owned(),
        )];
        for user in self.list_user_names() {
            let secret = self.passwords.get(&user).or(self.password.as_ref());
            let purpose = match self.generate {
                PasswordGeneration::Each => format!("user {user}"),
                PasswordGeneration::Shared => "users".to_owned(),
            };
            requests.push((user, secret, purpose));
        }
        let mut accounts = Vec::new();
        for (user, secret, purpose) in requests {
            let password = match secret {
                Some(secret) => context.resolve_secret(secret).await?,
                None => {
                    let password = sha256(format!("{seed} {purpose}"))[..20].to_owned();
                    context.register_secret(&password);
                    password
                }
            };
            if password.is_empty() || password.len() > MAX_PASSWORD_BYTES || password.contains(char::is_control) {
                return Err(Error::bad_input(format!(
                    "the password of {user} is not one line of 1 to {MAX_PASSWORD_BYTES} bytes, as bcrypt requires"
                )));
            }
            accounts.push(Credentials { user, password });
        }
        Ok(accounts)
    }
}

/// Builds the entry of the OAuth object's `identityProviders`.
pub fn build_provider() -> Value {
    json!({
        "name": PROVIDER_NAME,
        "type": "HTPasswd",
        "mappingMethod": "claim",
        "htpasswd": { "fileData": { "name": PROVIDER_NAME } },
    })
}

/// The salts derive from `seed` too, since a changed file would restart the OAuth server at every run.
fn format_htpasswd(accounts: &[Credentials], seed: &str) -> Result<String> {
    let format_line = |Credentials { user, password }: &Credentials| {
        let mut salt = [0; 16];
        let hash = sha256(format!("{seed} salt {user} {password}"));
        hex::decode_to_slice(&hash[..32], &mut salt).context("deriving a salt")?;
        kprov_pki::format_htpasswd_line(user, password, salt)
    };
    accounts.iter().map(format_line).collect()
}

/// Formats one line for each account, with tab-separated columns.
fn format_credentials_file(accounts: &[Credentials], api_url: &str) -> String {
    let format_line = |Credentials { user, password }: &Credentials| {
        format!(
            "{user}\t{password}\toc login {} -u {user} -p {}\n",
            quote(api_url),
            quote(password)
        )
    };
    accounts.iter().map(format_line).collect()
}
