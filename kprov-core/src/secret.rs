//! Secret values, their sources, and masking.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{Context, Error, Result};

/// The placeholder that replaces a secret in all output.
pub const MASK: &str = "<secret>";

/// The size limit of a secret that is read from a file or a command.
const MAX_SECRET_BYTES: u64 = 1 << 20;

/// Replaces the user information of every URL in `text` with [`MASK`].
///
/// A user name without a password is masked too, since it may be a token. That of an SSH URL is not.
pub fn mask_url_credentials(text: &str) -> String {
    let mut masked = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("://") {
        masked.extend([before, "://"]);
        rest = after;
        let scheme_start = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "+-.".contains(c));
        let url = &after[..find_url_end(after, scheme_start.ends_with('"'))];
        let is_ssh = before[scheme_start.len()..].contains("ssh");
        if let Some(user_info) = find_user_info(url).filter(|user_info| !is_ssh || user_info.contains(':')) {
            masked += MASK;
            rest = &after[user_info.len()..];
        }
    }
    masked + rest
}

/// The index of the first whitespace in `text`, or of the closing quote of a JSON string.
fn find_url_end(text: &str, is_quoted: bool) -> usize {
    let is_end =
        |(index, c): &(usize, char)| c.is_whitespace() || is_quoted && *c == '"' && !text[..*index].ends_with('\\');
    text.char_indices().find(is_end).map_or(text.len(), |(index, _)| index)
}

/// The user information in the part of a URL after `://`.
///
/// It includes a password with an unescaped `/`, `?` or `#`, which shows as an authority with an invalid port.
pub fn find_user_info(url: &str) -> Option<&str> {
    let authority = url.split(['/', '?', '#']).next()?;
    let host = authority.rsplit('@').next()?;
    let has_invalid_port = !host.starts_with('[')
        && host
            .split_once(':')
            .is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let (user_info, _) = if has_invalid_port { url } else { authority }.rsplit_once('@')?;
    Some(user_info)
}

/// A secret: a string, `{env: NAME}`, `{file: PATH}` or `{command: SHELL}`. It is read only when it is needed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[schemars(extend("writeOnly" = true))]
pub enum Secret {
    Text(String),
    Env {
        env: String,
    },
    File {
        #[schemars(extend("format" = "path"))]
        file: PathBuf,
    },
    Command {
        command: String,
    },
}

impl Secret {
    /// Reads the secret's value. Trailing line breaks are removed from a file's content or a command's output.
    pub async fn reveal(&self) -> Result<String> {
        let result = match self {
            Self::Text(text) => return Ok(text.clone()),
            Self::Env { env } => {
                return std::env::var(env).map_err(|_| {
                    Error::bad_input(format!("the variable {env} is not set")).fix(format!("export {env}"))
                });
            }
            Self::File { file } => read_file(file)
                .await
                .context(format_args!("reading {}", file.display())),
            Self::Command { command } => run_secret_command(command).await,
        };
        let text = result.map_err(|error| error.with_kind(crate::ErrorKind::BadInput))?;
        Ok(text
            .trim_start_matches('\u{feff}')
            .trim_end_matches(['\r', '\n'])
            .to_owned())
    }
}

async fn read_file(path: &Path) -> Result<String> {
    read_limited(tokio::fs::File::open(path).await.context("opening the secret's file")?).await
}

async fn read_limited(source: impl AsyncRead + Unpin) -> Result<String> {
    let mut bytes = Vec::new();
    source
        .take(MAX_SECRET_BYTES + 1)
        .read_to_end(&mut bytes)
        .await
        .context("reading the secret")?;
    if bytes.len() as u64 > MAX_SECRET_BYTES {
        return Err(Error::bad_input(format!(
            "the secret is over the limit of {} MiB",
            MAX_SECRET_BYTES >> 20
        )));
    }
    String::from_utf8(bytes).context("the secret is not UTF-8")
}

/// Unlike [`crate::process::run`], lets the command use the terminal, and includes none of its output in an error.
async fn run_secret_command(command: &str) -> Result<String> {
    let child = tokio::process::Command::new("sh")
        .args(["-c", command])
        .stdout(Stdio::piped())
        .spawn();
    let mut child = child.context("starting sh")?;
    let output = read_limited(child.stdout.take().expect("stdout is piped"))
        .await
        .context("a secret's command")?;
    let status = child.wait().await.context("running a secret's command")?;
    if !status.success() {
        return Err(Error::failed(format!("a secret's command ended with {status}")));
    }
    Ok(output)
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn url_credentials_are_masked() {
        for (text, expected) in [
            ("https://me:pw@a.test:8443/x@y", "https://<secret>@a.test:8443/x@y"),
            (
                "get https://token@a.test: failed",
                "get https://<secret>@a.test: failed",
            ),
            ("oci://me:p@w@[::1]:5000", "oci://<secret>@[::1]:5000"),
            ("https://me:p/w#?@a.test/", "https://<secret>@a.test/"),
            ("qemu+ssh://me:pw@rack1/system", "qemu+ssh://<secret>@rack1/system"),
            (
                r#"["http://a:\"@a.test","http://c:d@b.test"]"#,
                r#"["http://<secret>@a.test","http://<secret>@b.test"]"#,
            ),
        ] {
            assert_eq!(mask_url_credentials(text), expected);
            assert_eq!(mask_url_credentials(expected), expected);
        }
    }

    #[test]
    fn text_without_credentials_is_unchanged() {
        for text in [
            "qemu+ssh://lab@rack1/system",
            "oci://a.test:5000/chart@sha256:00",
            "https://[::1]/@scope, me@a.test",
            r#"{"url":"https://a.test","email":"me@a.test"}"#,
            "é://é ://",
        ] {
            assert_eq!(mask_url_credentials(text), text);
        }
    }
}
