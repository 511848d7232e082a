//! The vCenter session: opened on first use, renewed when it expires, and never retried with a rejected password.

use std::fmt;
use std::sync::Arc;

use kprov_core::secret::Secret;
use kprov_core::xml::Element;
use kprov_core::{Error, Result};
use reqwest::Url;
use tokio::sync::Mutex;

use super::Ref;
use super::fault::Fault;
use super::tasks::Tasks;
use super::tls::{Thumbprint, Trust};
use super::transport::Transport;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub url: Url,
    pub user: String,
    pub password: Secret,
    pub trust: Trust,
}

/// A connection to one vCenter.
#[derive(Debug)]
pub struct Vim {
    pub(super) transport: Transport,
    pub(super) tasks: Tasks,
    /// The `ServiceContent`.
    content: Element,
    user: String,
    /// Already resolved, so that a password command runs only once.
    password: Secret,
    /// `Err` after a rejected login, since retries would lock the account.
    session: Mutex<Option<Result<Arc<Session>>>>,
}

pub(super) struct Session {
    pub cookies: String,
    pub key: String,
    /// The user name in vCenter's canonical form.
    pub user: String,
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session({})", self.user)
    }
}

impl Vim {
    /// At most `concurrency` tasks run concurrently.
    pub async fn connect(endpoint: &Endpoint, concurrency: usize) -> Result<Self> {
        let transport = Transport::open(&endpoint.url, endpoint.trust.clone()).await?;
        let instance = Ref {
            kind: "ServiceInstance".to_owned(),
            id: "ServiceInstance".to_owned(),
        };
        let reply = transport
            .post(&instance.build_request("RetrieveServiceContent"), None)
            .await?
            .result?;
        let content = reply.find("returnval").cloned().unwrap_or_default();
        if content.get_text("about/apiType") != "VirtualCenter" {
            let message = format!(
                "{} is {}, which cannot clone",
                endpoint.url,
                content.get_text("about/fullName")
            );
            return Err(Error::bad_input(message)
                .at(["url"])
                .fix("set `url` to the vCenter that manages this host"));
        }
        let password = Secret::Text(
            endpoint
                .password
                .reveal()
                .await
                .map_err(|error| error.at(["password"]))?,
        );
        let user = endpoint.user.clone();
        let tasks = Tasks::new(concurrency);
        Ok(Self {
            transport,
            tasks,
            content,
            user,
            password,
            session: Mutex::default(),
        })
    }

    /// Returns a field of the `AboutInfo`, such as `instanceUuid`.
    pub fn get_about_field(&self, field: &str) -> &str {
        self.content.find("about").map_or("", |about| about.get_text(field))
    }

    /// One of the objects that every vCenter has, such as `rootFolder`.
    pub fn get_singleton(&self, name: &str) -> Result<Ref> {
        Ref::from_field(&self.content, name)
    }

    /// Returns the thumbprint of the server's certificate as SHA-1, which every version of govmomi accepts.
    pub fn thumbprint(&self) -> Option<Thumbprint> {
        self.transport
            .https
            .verifier
            .accepted()
            .map(|certificate| Thumbprint::sha1(&certificate))
    }

    pub async fn log_in(&self) -> Result<()> {
        self.get_session().await?;
        Ok(())
    }

    pub async fn password(&self) -> Result<String> {
        self.password.reveal().await
    }

    pub(super) async fn call(&self, request: Element) -> Result<Element> {
        self.call_with(|_| request.clone()).await
    }

    /// A request in an expired session has no effect, so it is sent again in a new session.
    pub(super) async fn call_with(&self, request: impl Fn(&Session) -> Element) -> Result<Element> {
        let session = self.get_session().await?;
        match self.post(&request(&session), &session).await? {
            Err(fault) if fault.is("NotAuthenticated") => {
                let is_expired_session = |current: &mut Result<Arc<Session>>| {
                    current.as_ref().is_ok_and(|entry| Arc::ptr_eq(entry, &session))
                };
                self.session.lock().await.take_if(is_expired_session);
                let renewed = self.get_session().await?;
                Ok(self.post(&request(&renewed), &renewed).await??)
            }
            result => Ok(result?),
        }
    }

    async fn post(&self, request: &Element, session: &Session) -> Result<Result<Element, Fault>> {
        let result = self.transport.post(request, Some(&session.cookies)).await?.result;
        if let Ok(reply) = &result
            && let Some(fault) = find_authentication_fault(reply)
        {
            return Ok(Err(fault));
        }
        Ok(result)
    }

    pub(super) async fn get_session(&self) -> Result<Arc<Session>> {
        let mut current = self.session.lock().await;
        if let Some(cached) = &*current {
            return cached.clone();
        }
        let result = self.create_session().await;
        if !result.as_ref().is_err_and(Error::is_retryable) {
            *current = Some(result.clone());
        }
        result
    }

    async fn create_session(&self) -> Result<Arc<Session>> {
        let request = self
            .get_singleton("sessionManager")?
            .build_request("Login")
            .with_field("userName", &self.user);
        let request = request
            .with_field("password", self.password.reveal().await?)
            .with_field("locale", "en_US");
        let reply = self.transport.post(&request, None).await?;
        let session = reply.result.map_err(|fault| {
            if fault.is("InvalidLogin") {
                Error::bad_input(format!(
                    "{} rejected the password of {}",
                    self.transport.url.authority(),
                    self.user
                ))
                .fix("check `user` and `password`; kprov does not retry, to avoid an account lockout")
            } else {
                Error::from(fault).during(format_args!("logging in as {}", self.user))
            }
        })?;
        let get_field = |path: &str| session.get_text(path).to_owned();
        Ok(Arc::new(Session {
            cookies: reply.cookies,
            key: get_field("returnval/key"),
            user: get_field("returnval/userName"),
        }))
    }

    pub async fn logout(&self) -> Result<()> {
        let mut current = self.session.lock().await;
        let Some(Ok(session)) = &*current else { return Ok(()) };
        let result = self
            .post(&self.get_singleton("sessionManager")?.build_request("Logout"), session)
            .await?;
        *current = None;
        match result {
            Err(fault) if !fault.is("NotAuthenticated") => Err(fault.into()),
            _ => Ok(()),
        }
    }
}

/// A read without a valid session succeeds, with the fault instead of each property.
fn find_authentication_fault(reply: &Element) -> Option<Fault> {
    let missing = reply
        .find("returnval")?
        .find_children("objects")
        .flat_map(|object| object.find_children("missingSet"));
    missing
        .filter_map(|entry| entry.find("fault"))
        .map(Fault::from_localized)
        .find(|fault| fault.is("NotAuthenticated"))
}
